"""What makes feedline's classes behave as MindSpore's, where the two differ. MindSpore is imported only for tensors."""
