"""Objectives and their gradients on DOLFINx."""
