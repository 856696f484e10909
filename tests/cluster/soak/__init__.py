"""A long, seeded mix of faults and edits. Run it with scripts/soak."""
