"""Diagnostic, demonstration and profiling tools."""
