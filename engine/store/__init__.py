"""The store: documents that outlive a thread, such as what is known of a user. See base.py."""
