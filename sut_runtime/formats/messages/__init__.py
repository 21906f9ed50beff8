"""A program's messages, as PO, XLIFF and JSON catalogues hold them."""
