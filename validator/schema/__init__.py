"""The versioned formats of stored files, and their conversion to and from `validator.model`.

Stored keys are spelled only in this package, so renaming a domain field changes no file.
Only `evidence` imports pydantic.
"""
