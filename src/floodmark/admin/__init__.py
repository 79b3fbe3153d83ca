"""What tools ask of a cluster. All goes over the Kafka protocol, so it works on Kafka too."""
