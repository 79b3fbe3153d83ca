"""What tools ask of a cluster. They use the Kafka protocol, so they work on Apache Kafka too."""
