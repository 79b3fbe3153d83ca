import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.CRC32;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.utils.BufferSupplier;

/** Read each batch of a file as the Java consumer does, and print a checksum of its values. */
public class ReadBatches {
    public static void main(String[] arguments) throws Exception {
        var file = Files.newInputStream(Path.of(arguments[0]));
        var input = new DataInputStream(new BufferedInputStream(file));
        var buffers = BufferSupplier.create();
        while (input.available() > 0) {
            var bytes = ByteBuffer.wrap(input.readNBytes(input.readInt()));
            var batch = MemoryRecords.readableRecords(bytes).batches().iterator().next();
            var checksum = new CRC32();
            try (var records = batch.streamingIterator(buffers)) {
                records.forEachRemaining(record -> checksum.update(record.value()));
                System.out.println(checksum.getValue());
            } catch (Throwable error) {
                System.out.println(error.toString().replace('\n', ' '));
            }
        }
    }
}
