"""`--dry-run`: what a search would do, and what it would cost."""
