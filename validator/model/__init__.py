"""The domain classes that the layers exchange. `validator.schema` defines their stored form."""
