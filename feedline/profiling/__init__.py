"""Profiling and autotuning."""

from feedline.profiling.session import Profile, profile, profile_program

__all__ = ["Profile", "profile"]

profile_program()
