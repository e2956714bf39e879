from tidycircuits.io.importing.importer import import_files as import_files
