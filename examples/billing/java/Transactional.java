// Exactly once: each order gets one invoice, for readers that use read_committed.
//
// The invoices and the offsets of their orders are committed in one transaction, so both take
// effect or neither does. The offsets carry the group's metadata, so a copy that has lost its
// partitions cannot commit. Any error ends the program, for a supervisor to restart.

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Transactional {
  public static void main(String[] arguments) throws Exception {
    var servers = System.getenv("KAFKA_BOOTSTRAP_SERVERS");
    // A transactional id implies acks=all and idempotence. It stays the same across restarts, so
    // that a new run aborts what the last one left open. Each copy that runs needs its own.
    var producer = new KafkaProducer<>(
        Map.of("bootstrap.servers", servers, "transactional.id", "billing-1"),
        new StringSerializer(), new StringSerializer());
    producer.initTransactions();
    var consumer = new KafkaConsumer<>(
        Map.of(
            "bootstrap.servers", servers,
            "group.id", "billing",
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "isolation.level", "read_committed"),
        new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of("orders"));

    while (true) {
      var orders = consumer.poll(Duration.ofMillis(100));
      if (orders.isEmpty()) {
        continue;
      }

      producer.beginTransaction();
      for (var order : orders) {
        producer.send(new ProducerRecord<>("invoices", "invoice for " + order.value()));
      }
      producer.sendOffsetsToTransaction(orders.nextOffsets(), consumer.groupMetadata());
      producer.commitTransaction(); // This flushes, and throws if any invoice was not written.
    }
  }
}
