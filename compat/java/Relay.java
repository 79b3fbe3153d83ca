import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Copy "in" to "out" in transactions: Relay SERVERS PROTOCOL. Any error ends the program. */
public class Relay {
  public static void main(String[] arguments) throws Exception {
    var producer = new KafkaProducer<>(
        Map.<String, Object>of("bootstrap.servers", arguments[0], "transactional.id", "relay"),
        new StringSerializer(), new StringSerializer());
    producer.initTransactions();
    var settings = new HashMap<String, Object>(Map.of(
        "bootstrap.servers", arguments[0], "group.id", "relay", "group.protocol", arguments[1],
        "enable.auto.commit", false, "auto.offset.reset", "earliest",
        "isolation.level", "read_committed", "max.poll.records", 20));
    if (arguments[1].equals("classic")) {
      settings.putAll(Map.of("session.timeout.ms", 3000, "heartbeat.interval.ms", 300));
    }
    var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of("in"));
    while (true) {
      var records = consumer.poll(Duration.ofMillis(100));
      if (!records.isEmpty()) {
        producer.beginTransaction();
        records.forEach(each -> producer.send(new ProducerRecord<>("out", each.key(), each.value())));
        producer.flush();
        Thread.sleep(50); // The sleep stands in for processing.
        producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
        producer.commitTransaction();
      }
    }
  }
}
