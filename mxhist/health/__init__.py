"""From statistics to findings: the symptoms, and their causes."""
