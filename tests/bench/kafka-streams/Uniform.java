import tools.jackson.core.JsonGenerator;
import tools.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.TreeMap;

/** The `uniform` method of docs/methods.md, for one key at a time. */
final class Uniform {
  private static final Comparator<Answer> BY_SYSTEM =
      Comparator.comparing(Answer::system).thenComparingDouble(item -> -item.confidence()).thenComparing(Answer::json);

  private static final class Filler {
    final List<Answer> answers = new ArrayList<>();
    final List<String> systems = new ArrayList<>();
    Answer best;
    double weight, confidence, score;
    boolean accepted;
  }

  private final JsonNode teamSizes, precision, lambdas;
  private final Set<String> single = new HashSet<>();

  Uniform(JsonNode settings) {
    teamSizes = settings.get("team_sizes");
    precision = settings.get("precision");
    lambdas = settings.get("lambdas");
    settings.get("single").forEach(slot -> single.add(slot.asString()));
  }

  /** Writes a verdict's `fillers` and `rejected`. */
  void writeDecision(String slot, Collection<Answer> answers, JsonGenerator out) {
    List<Filler> fillers = aggregateVotes(answers);
    boolean isSingle = single.contains(slot);
    double budget = isSingle ? 1 : fillers.size() * precision.path(slot).asDouble(0.24);
    solveScores(fillers, budget, isSingle ? 0 : 0.5 / lambdas.path(slot).asDouble(1));
    fillers.sort(Comparator.<Filler>comparingDouble(item -> -item.score).thenComparingDouble(item -> -roundScore(item.weight)));
    if (!fillers.isEmpty()) selectFillers(fillers, isSingle);
    writeFillers("fillers", fillers, true, out);
    writeFillers("rejected", fillers, false, out);
  }

  private List<Filler> aggregateVotes(Collection<Answer> answers) {
    var byNormalizedText = new TreeMap<String, Filler>();
    for (Answer answer : answers) {
      if (!answer.filler().isEmpty()) byNormalizedText.computeIfAbsent(normalizeFiller(answer.filler()), normalized -> new Filler()).answers.add(answer);
    }
    for (Filler filler : byNormalizedText.values()) {
      filler.answers.sort(BY_SYSTEM);
      String previousSystem = null;
      for (Answer answer : filler.answers) {
        if (answer.system().equals(previousSystem)) continue;
        filler.systems.add(previousSystem = answer.system());
        double weight = 1 / teamSizes.path(answer.team()).asDouble(1);
        filler.weight += weight;
        filler.confidence += weight * answer.confidence();
        if (filler.best == null || answer.confidence() > filler.best.confidence()) filler.best = answer;
      }
      filler.confidence /= filler.weight;
    }
    return new ArrayList<>(byNormalizedText.values());
  }

  private static String normalizeFiller(String filler) {
    var normalized = new StringBuilder(filler.length());
    for (char item : filler.toCharArray()) {
      if (!Character.isWhitespace(item) && !Character.isSpaceChar(item)) normalized.append(item);
    }
    return normalized.toString().toUpperCase(Locale.ROOT).toLowerCase(Locale.ROOT);
  }

  /** Computes the scores with Newton's method on the multiplier, starting from its lower bound. */
  private static void solveScores(List<Filler> fillers, double budget, double floor) {
    double tau = floor;
    while (true) {
      double total = 0, slope = 0;
      for (Filler filler : fillers) {
        if (filler.confidence * filler.weight > tau) {
          total += filler.confidence;
          slope += 1 / filler.weight;
        }
      }
      double next = (total - budget) / slope;
      if (!(next > tau)) break;
      tau = next;
    }
    for (Filler filler : fillers) filler.score = roundScore(Math.max(0, filler.confidence - tau / filler.weight));
  }

  private static void selectFillers(List<Filler> ranked, boolean single) {
    Filler top = ranked.get(0);
    if (top.score == 0) {
      for (Filler filler : ranked) {
        if (roundScore(filler.weight * filler.confidence) > roundScore(top.weight * top.confidence)) top = filler;
      }
      top.accepted = true;
    } else {
      ranked.subList(0, single ? 1 : countAboveGap(ranked)).forEach(filler -> filler.accepted = true);
    }
  }

  private static int countAboveGap(List<Filler> ranked) {
    int count = ranked.size(), best = count;
    double minError = Double.POSITIVE_INFINITY;
    for (int split = 1; split < count; split++) {
      if (ranked.get(split - 1).score == ranked.get(split).score) continue;
      double error = roundScore(sumAbsoluteDeviations(ranked.subList(0, split)) + sumAbsoluteDeviations(ranked.subList(split, count)));
      if (error < minError) {
        minError = error;
        best = split;
      }
    }
    return best;
  }

  private static double sumAbsoluteDeviations(List<Filler> fillers) {
    double total = 0, error = 0;
    for (Filler filler : fillers) total += filler.score;
    for (Filler filler : fillers) error += Math.abs(filler.score - total / fillers.size());
    return error;
  }

  private static double roundScore(double value) {
    return Math.rint(value * 1e9) / 1e9;
  }

  private static void writeFillers(String name, List<Filler> fillers, boolean accepted, JsonGenerator out) {
    out.writeArrayPropertyStart(name);
    for (Filler filler : fillers) {
      if (filler.accepted != accepted) continue;
      out.writeStartObject();
      out.writeStringProperty("filler", filler.best.filler().strip());
      out.writeNumberProperty("score", Math.rint(filler.score * 1e6) / 1e6);
      out.writeArrayPropertyStart("systems");
      for (String system : filler.systems) out.writeString(system);
      out.writeEndArray();
      out.writeArrayPropertyStart("answer_ids");
      for (Answer answer : filler.answers) {
        if (!answer.id().isEmpty()) out.writeString(answer.id());
      }
      out.writeEndArray();
      if (accepted) {
        out.writeName("answer");
        out.writeRawValue(Answer.decodeText(filler.best.json()));
      }
      out.writeEndObject();
    }
    out.writeEndArray();
  }
}
