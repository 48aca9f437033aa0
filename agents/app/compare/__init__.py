"""`steploop compare`: the briefing's tokens beside those of agents that resend their history."""
