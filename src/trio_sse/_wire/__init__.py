"""Bytes to events and back. Nothing here knows Trio or a socket."""
