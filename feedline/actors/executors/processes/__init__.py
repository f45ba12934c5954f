"""The executor whose replicas are processes of this machine. Nothing here speaks to another host."""
