// This application LOSES orders, because it commits before it writes.
//
// The commit tells Kafka that the orders are done. After a crash or a failed write, the next run
// starts behind them, and they never get an invoice. The cure is to commit last. Any error ends
// the program, for a supervisor to restart.

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class CommitFirst {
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

      consumer.commitSync(); // This is the mistake: nothing is written yet.
      var deliveries = new ArrayList<Future<RecordMetadata>>();
      for (var order : orders) {
        var invoice = "invoice for " + order.value();
        deliveries.add(producer.send(new ProducerRecord<>("invoices", invoice)));
      }
      for (var delivery : deliveries) {
        delivery.get(); // This throws if the invoice was not written.
      }
    }
  }
}
