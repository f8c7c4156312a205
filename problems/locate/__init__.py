"""Localisation: from sensor readings to sources, and how sure they are."""
