from tidycircuits.io.exporting import export_table as export_table
from tidycircuits.io.exporting import save as save
