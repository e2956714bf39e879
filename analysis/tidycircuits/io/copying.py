from tidycircuits.io.maintenance import copy_store as copy_store
