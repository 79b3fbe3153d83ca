// This application LOSES orders, because it ignores delivery errors.
//
// It commits last, so a crash loses nothing. But a flush only waits until each write has succeeded
// or failed. If the broker refuses an invoice, its order is committed all the same. The cure is to
// check every delivery result before the commit.

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class IgnoresErrors {
  public static void main(String[] arguments) throws Exception {
    var servers = System.getenv("KAFKA_BOOTSTRAP_SERVERS");
    var producer = new KafkaProducer<>(
        Map.of("bootstrap.servers", servers, "acks", "all", "enable.idempotence", true),
        new StringSerializer(), new StringSerializer());
    var consumer = new KafkaConsumer<>(
        Map.of(
            "bootstrap.servers", servers,
            "group.id", "billing",
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false),
        new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of("orders"));

    while (true) {
      var orders = consumer.poll(Duration.ofMillis(100));
      if (orders.isEmpty()) {
        continue;
      }

      for (var order : orders) {
        // This is the mistake: send() returns a future of the result, and nothing reads it.
        producer.send(new ProducerRecord<>("invoices", "invoice for " + order.value()));
      }
      producer.flush();
      consumer.commitSync();
    }
  }
}
