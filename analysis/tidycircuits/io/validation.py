from tidycircuits.io.maintenance import validate as validate
