"""One pipeline for all the ranks of a job: the server, and a rank's side of it."""
