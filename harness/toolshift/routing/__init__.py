"""Where requests go: routes, the policies that choose among them, and what is learnt of them."""
