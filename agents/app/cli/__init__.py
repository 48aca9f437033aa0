"""The `steploop` command."""
