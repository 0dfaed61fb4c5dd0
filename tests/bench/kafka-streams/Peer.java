import tools.jackson.core.json.JsonFactory;
import tools.jackson.core.JsonToken;
import tools.jackson.core.ObjectReadContext;
import tools.jackson.core.ObjectWriteContext;
import tools.jackson.core.StreamReadFeature;
import tools.jackson.core.StreamWriteFeature;
import tools.jackson.databind.ObjectMapper;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.Optional;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;

/**
 * The Kafka Streams peer: repartitions answers by key, stores them, and publishes a key's verdict after the gap.
 *
 * <p>Stream time follows the fastest input partition, and would close windows early. Each partition's flush
 * record is therefore broadcast to every task as a watermark, and windows close at the minimum watermark.
 *
 * <p>The store is in memory, with a changelog, and has a row for each answer. That was faster than a row for each
 * key, than RocksDB, and than session windows with suppression.
 */
public final class Peer {
  static final int PARTITIONS = 8;
  static final JsonFactory JSON =
      JsonFactory.builder()
          .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
          .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
          .rootValueSeparator((String) null)
          .build();
  /** Separates the entity and the slot in a key. A key without it is a watermark's target partition. */
  static final char SEPARATOR = '\0';

  public static void main(String[] arguments) {
    String prefix = arguments[1];
    var settings = new ObjectMapper().readTree(new File(arguments[3]));
    var method = new Uniform(settings);
    var builder = new StreamsBuilder();
    builder.addStateStore(buildStore("answers", Serdes.ByteArray()));
    builder.addStateStore(buildStore("open", Serdes.Long()).withCachingEnabled());
    builder.addStateStore(buildStore("watermarks", Serdes.Long()));
    builder
        .<byte[], byte[]>stream(prefix + ".answers")
        .process(Router::new)
        .repartition(
            Repartitioned.with(Serdes.String(), Serdes.ByteArray())
                .withName("keyed")
                .withStreamPartitioner((topic, key, value, count) -> Optional.of(Set.of(selectPartition(key, count)))))
        .process(() -> new WindowProcessor(method, settings.get("gap_ms").asLong()), "answers", "open", "watermarks")
        .to(prefix + ".verdicts");

    var streams = new KafkaStreams(builder.build(), buildProperties(arguments[0], prefix, arguments[2]));
    Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(Duration.ofSeconds(5))));
    streams.start();
  }

  static Properties buildProperties(String bootstrap, String prefix, String stateDir) {
    var properties = new Properties();
    properties.put("bootstrap.servers", bootstrap);
    properties.put("application.id", prefix + ".streams");
    properties.put("state.dir", stateDir);
    properties.put("processing.guarantee", "exactly_once_v2");
    properties.put("num.stream.threads", 1);
    properties.put("default.key.serde", Serdes.ByteArraySerde.class);
    properties.put("default.value.serde", Serdes.ByteArraySerde.class);
    // The processors request a commit at each watermark, so this interval does not delay the last verdicts.
    properties.put("commit.interval.ms", 30_000);
    properties.put("producer.transaction.timeout.ms", 120_000);
    properties.put("statestore.cache.max.bytes", 1L << 30);
    properties.put("max.task.idle.ms", -1);
    properties.put("buffered.records.per.partition", 20_000);
    properties.put("consumer.max.poll.records", 10_000);
    properties.put("consumer.fetch.max.wait.ms", 50);
    properties.put("consumer.receive.buffer.bytes", -1);
    properties.put("producer.send.buffer.bytes", -1);
    properties.put("producer.compression.type", "lz4");
    properties.put("producer.batch.size", 512 << 10);
    properties.put("producer.buffer.memory", 128L << 20);
    properties.put("producer.max.request.size", 8 << 20);
    properties.put("producer.retry.backoff.ms", 10);
    return properties;
  }

  static <V> StoreBuilder<KeyValueStore<String, V>> buildStore(String name, Serde<V> values) {
    return Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore(name), Serdes.String(), values);
  }

  static boolean isWatermark(String key) {
    return key.indexOf(SEPARATOR) < 0;
  }

  static int selectPartition(String key, int count) {
    return isWatermark(key) ? Integer.parseInt(key) : Math.floorMod(key.hashCode(), count);
  }

  static final class Router extends ContextualProcessor<byte[], byte[], String, byte[]> {
    private static boolean reading;

    @Override
    public void process(Record<byte[], byte[]> record) {
      if (!reading) {
        reading = true;
        System.err.println("reading");
      }
      try (var parser = JSON.createParser(ObjectReadContext.empty(), record.value())) {
        for (JsonToken token; (token = parser.nextToken()) != null; ) {
          if (token != JsonToken.START_OBJECT) continue;
          var keyed = Answer.parse(parser, record.value());
          if (keyed == null) {
            broadcastWatermark(record.timestamp());
          } else {
            String key = keyed.entity() + SEPARATOR + keyed.slot();
            context().forward(new Record<>(key, keyed.answer().serialize(), record.timestamp()));
          }
        }
      }
    }

    private void broadcastWatermark(long timestamp) {
      byte[] source = {(byte) context().taskId().partition()};
      for (int target = 0; target < PARTITIONS; target++) {
        context().forward(new Record<>(Integer.toString(target), source, timestamp));
      }
      context().commit();
    }
  }

  static final class WindowProcessor extends ContextualProcessor<String, byte[], byte[], byte[]> {
    private final Uniform method;
    private final long gapMs;
    private final ByteArrayOutputStream buffer = new ByteArrayOutputStream();
    private KeyValueStore<String, byte[]> answers;
    private KeyValueStore<String, Long> open, watermarks;

    WindowProcessor(Uniform method, long gapMs) {
      this.method = method;
      this.gapMs = gapMs;
    }

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
      super.init(context);
      answers = context.getStateStore("answers");
      open = context.getStateStore("open");
      watermarks = context.getStateStore("watermarks");
    }

    @Override
    public void process(Record<String, byte[]> record) {
      if (isWatermark(record.key())) {
        watermarks.put(Byte.toString(record.value()[0]), record.timestamp());
        closeWindows();
      } else {
        answers.put(record.key() + SEPARATOR + HexFormat.of().toHexDigits(getOffset()), record.value());
        open.put(record.key(), record.timestamp());
      }
    }

    private void closeWindows() {
      long now = Long.MAX_VALUE;
      for (int source = 0; source < PARTITIONS; source++) {
        Long watermark = watermarks.get(Integer.toString(source));
        if (watermark == null) return;
        now = Math.min(now, watermark);
      }
      var expiredKeys = new ArrayList<String>();
      try (var windows = open.all()) {
        while (windows.hasNext()) {
          var window = windows.next();
          if (window.value + gapMs <= now) expiredKeys.add(window.key);
        }
      }
      for (String key : expiredKeys) {
        publishVerdict(key, now);
        open.put(key, null);
      }
      if (!expiredKeys.isEmpty()) context().commit();
    }

    private void publishVerdict(String key, long now) {
      var latest = new LinkedHashMap<Object, Answer>();
      try (var rows = answers.range(key + SEPARATOR, key + (char) (SEPARATOR + 1))) {
        while (rows.hasNext()) {
          var answer = Answer.deserialize(rows.next().value);
          latest.put(answer.getIdentity(), answer);
        }
      }
      int separatorIndex = key.lastIndexOf(SEPARATOR);
      String entity = key.substring(0, separatorIndex), slot = key.substring(separatorIndex + 1);
      try (var out = JSON.createGenerator(ObjectWriteContext.empty(), buffer)) {
        out.writeArray(new String[] {entity, slot}, 0, 2);
        out.flush();
        byte[] recordKey = drainBuffer();
        out.writeStartObject();
        out.writeStringProperty("entity", entity);
        out.writeStringProperty("slot", slot);
        out.writeNumberProperty("revision", getOffset());
        method.writeDecision(slot, latest.values(), out);
        out.writeEndObject();
        out.flush();
        context().forward(new Record<>(recordKey, drainBuffer(), now));
      }
    }

    private long getOffset() {
      return context().recordMetadata().orElseThrow().offset();
    }

    private byte[] drainBuffer() {
      byte[] bytes = buffer.toByteArray();
      buffer.reset();
      return bytes;
    }
  }
}
