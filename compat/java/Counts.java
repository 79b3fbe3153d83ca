import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/** Count the values of "words" into "counts", exactly once: Counts SERVERS STATE_DIRECTORY. */
public class Counts {
  public static void main(String[] arguments) {
    var settings = new Properties();
    settings.putAll(Map.of(
        "bootstrap.servers", arguments[0], "state.dir", arguments[1], "application.id", "counting",
        "processing.guarantee", "exactly_once_v2",
        "default.key.serde", Serdes.StringSerde.class, "default.value.serde", Serdes.StringSerde.class,
        "session.timeout.ms", 3000, "heartbeat.interval.ms", 300));
    var builder = new StreamsBuilder();
    builder.<String, String>stream("words")
        .groupBy((key, word) -> word).count()
        .toStream().mapValues(count -> count.toString()).to("counts");
    new KafkaStreams(builder.build(), settings).start();
  }
}
