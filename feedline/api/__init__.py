"""What users call: `Dataset`, its sources, and saving, previewing and writing it as JSON."""
