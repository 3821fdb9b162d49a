"""What is said of a fit. ``outcome`` has the facts, ``words`` the sentences, and ``page`` the HTML."""
