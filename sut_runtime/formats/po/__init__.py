"""Gettext's PO catalogues."""
