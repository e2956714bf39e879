"""The former name of `reader.py`."""

from tidycircuits_schemas.reading.reader import UserTable as UserTable
from tidycircuits_schemas.reading.reader import concatenate as concatenate
from tidycircuits_schemas.reading.reader import given_value as given_value
from tidycircuits_schemas.reading.reader import read_batches as read_batches
from tidycircuits_schemas.reading.reader import read_table as read_table
from tidycircuits_schemas.reading.reader import sheets_of as sheets_of
