"""Does the model represent and use the conditions differently?"""
