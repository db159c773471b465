"""Speed tricks alone. Each equals a plain version, which `purerl.debugging` selects."""
