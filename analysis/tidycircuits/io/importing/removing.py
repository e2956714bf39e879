from tidycircuits.io.maintenance import remove_import as remove_import
