from tidycircuits.io.exporting import export_circuits as export_circuits
