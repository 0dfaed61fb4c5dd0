import static java.nio.charset.StandardCharsets.UTF_8;

import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import java.nio.ByteBuffer;
import java.util.List;

/** The answer fields that the method uses, and the raw JSON. An absent filler or id is the empty string. */
record Answer(String system, String team, String id, String filler, double confidence, ByteBuffer json) {
  record KeyedAnswer(String entity, String slot, Answer answer) {}

  /** Parses the object at the parser's START_OBJECT token. Returns null if it is not an answer. */
  static KeyedAnswer parse(JsonParser parser, byte[] source) {
    int start = (int) parser.currentTokenLocation().getByteOffset();
    String entity = null, slot = null, system = null, team = null, id = "", filler = "";
    double confidence = 1;
    for (String name; (name = parser.nextName()) != null; ) {
      if (parser.nextToken() == JsonToken.VALUE_NULL) continue;
      switch (name) {
        case "entity" -> entity = parser.getString();
        case "slot" -> slot = parser.getString();
        case "system" -> system = parser.getString();
        case "team" -> team = parser.getString();
        case "id" -> id = parser.getString();
        case "filler" -> filler = parser.getString();
        case "confidence" -> confidence = parser.getDoubleValue();
        default -> parser.skipChildren();
      }
    }
    if (entity == null || slot == null || system == null) return null;
    var json = ByteBuffer.wrap(source, start, (int) parser.currentLocation().getByteOffset() - start).slice();
    return new KeyedAnswer(entity, slot, new Answer(system, team == null ? system : team, id, filler, confidence, json));
  }

  /** Returns the deduplication key. A later answer with an equal key replaces this one. */
  List<Object> getIdentity() {
    return List.of(system, id.isEmpty() ? json : id);
  }

  /** Returns the binary encoding for the repartition topic and the store, which avoids a second JSON parse. */
  byte[] serialize() {
    byte[][] texts = {system.getBytes(UTF_8), team.getBytes(UTF_8), id.getBytes(UTF_8), filler.getBytes(UTF_8)};
    int size = Double.BYTES + Integer.BYTES + json.remaining();
    for (byte[] text : texts) size += Integer.BYTES + text.length;
    var out = ByteBuffer.allocate(size);
    for (byte[] text : texts) out.putInt(text.length).put(text);
    return out.putDouble(confidence).putInt(json.remaining()).put(json.duplicate()).array();
  }

  static Answer deserialize(byte[] serialized) {
    var in = ByteBuffer.wrap(serialized);
    return new Answer(decodeText(readField(in)), decodeText(readField(in)), decodeText(readField(in)), decodeText(readField(in)), in.getDouble(), readField(in));
  }

  static String decodeText(ByteBuffer bytes) {
    return new String(bytes.array(), bytes.arrayOffset(), bytes.remaining(), UTF_8);
  }

  private static ByteBuffer readField(ByteBuffer in) {
    int size = in.getInt(), start = in.position();
    return in.position(start + size).slice(start, size);
  }
}
