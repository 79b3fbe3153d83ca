import java.io.FileReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** For each file of settings, writes a record and prints it as read back, or prints the refusal. */
public class Visit {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties settings = new Properties();
            settings.load(new FileReader(file, StandardCharsets.UTF_8));
            try {
                System.out.println(visit(settings, settings.getProperty("topic")));
            } catch (Exception error) {
                Throwable cause = error.getCause() == null ? error : error.getCause();
                System.out.println(cause.toString().replace('\n', ' '));
            }
        }
    }

    static String visit(Properties settings, String topic) throws Exception {
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        long offset;
        try {
            offset = producer.send(new ProducerRecord<>(topic, "value")).get().offset();
        } finally {
            producer.close(Duration.ZERO);
        }
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            var place = new TopicPartition(topic, 0);
            consumer.assign(List.of(place));
            consumer.seek(place, offset);
            return consumer.poll(Duration.ofSeconds(30)).iterator().next().value();
        }
    }
}
