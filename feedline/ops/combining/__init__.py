"""Views that join several inputs, or several passes over one."""
