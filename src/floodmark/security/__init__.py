"""Authentication with SASL, and authorization with ACLs."""
