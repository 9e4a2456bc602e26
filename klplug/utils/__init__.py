"""Utilities that depend on no other klplug package."""
