from tidycircuits.io.exporting import check_table_file as check_table_file
from tidycircuits.io.exporting import check_writable as check_writable
from tidycircuits.io.exporting import write_table as write_table
from tidycircuits.io.exporting import write_whole as write_whole
from tidycircuits.io.formats.flat_tables import cell_text as cell_text
from tidycircuits.io.formats.flat_tables import to_csv as to_csv
from tidycircuits.io.formats.flat_tables import to_latex as to_latex
from tidycircuits.io.formats.flat_tables import to_markdown as to_markdown
