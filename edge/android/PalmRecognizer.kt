package tfhand

import java.nio.ByteBuffer
import kotlin.math.*
import org.json.JSONObject

class Template(val featureMap: ByteArray, val sampleCount: Int)

/** The subject's [name] or else a reason [code], with the [score] and its [threshold] if a palm was compared. */
data class Decision(val name: String?, val code: String?, val score: Float = 0f, val threshold: Float = 0f)

/** Enrolls and recognizes palms in Y planes at any rotation. [templates] are valid for one model `identity`. */
class PalmRecognizer(private val runner: SignatureRunner, metadata: JSONObject) {
    val templates = sortedMapOf<String, Template>()
    private val pipeline = requireNotNull(metadata.optJSONObject("pipeline")) { "export the model again" }
    private val matching = requireNotNull(pipeline.optJSONObject("matching")) { "calibrate the model on real palms" }

    /** Adds the palm in [image] to the template of [name]. Returns null, or the reason code of a refusal. */
    fun enroll(name: String, image: Plane): String? {
        val hand = acquireHands(image).singleOrNull() ?: return "multiple_hands"
        val codes = getReason(hand, "enroll_status")?.let { return it } ?: embed(hand).toList()
        val isSame = name !in templates || compare(codes[0], name).getFloat("score") >= getSetting("pair_threshold")
        if (!isSame && realign(codes[0], name) < getThreshold(1)) return "inconsistent_samples"
        val scores = (templates.keys - name).map { other -> codes.maxOf { compare(it, other).getFloat("score") } }
        if (scores.any { it >= getThreshold(scores.size) }) return "duplicate_palm"
        val count = templates[name]?.sampleCount ?: 0
        val inputs = mapOf("template" to getTemplate(name), "count" to packInts(count), "code" to codes[0])
        templates[name] = Template(runner.run("fuse", inputs).getValue("template").array(), count + 1)
        return null
    }

    /** Compares [image] with every template, or that of [claim]. [attemptCount] calls share the false-match rate. */
    fun identify(image: Plane, claim: String? = null, attemptCount: Int = 1): Decision {
        val names = templates.keys.filter { it == (claim ?: it) }.ifEmpty { return Decision(null, "not_enrolled") }
        val (hands, unusableHands) = acquireHands(image).partition { it.getInt("comparable") == 1 }
        val decisions = hands.map { search(it, names, getThreshold(names.size * hands.size * attemptCount)) }
        return decisions.maxWithOrNull(compareBy({ it.name != null }, { it.code == "no_match" }, { it.score }))
            ?: Decision(null, getReason(unusableHands[0], "status"))
    }

    /** Compares [hand] as it is, mirrored and then realigned, until it matches. [base] is the lowest threshold. */
    private fun search(hand: Tensors, names: List<String>, base: Float): Decision {
        val candidates = mutableListOf<Pair<ByteBuffer, Decision>>()
        for (code in embed(hand)) {
            val cohort = selectCohort().associateWith { compare(code, it).getFloat("forward_score") }
            val decisions = names.associateWith { compare(code, it) }.map { (name, result) ->
                val margin = hand.getFloat("margin") + hand.getFloat("alignment_margin") * result.getFloat("alignment")
                Decision(name, null, result.getFloat("score"), normalize(base, (cohort - name).values) + margin)
            }
            decisions.maxBy { it.score }.let { if (it.score >= it.threshold) return it }
            candidates += decisions.map { code to it }
        }
        val best = candidates.sortedByDescending { it.second.score }.take(pipeline.getInt("realigned_candidates"))
        val realigned = best.map { (code, decision) -> decision.copy(score = realign(code, decision.name!!)) }
        return realigned.firstOrNull { it.score >= it.threshold }
            ?: best[0].second.copy(name = null, code = getReason(hand, "status") ?: "no_match")
    }

    /** Raises [base] if [cohort] scores show that this camera makes all palms more similar (T-norm). */
    private fun normalize(base: Float, cohort: Collection<Float>): Float {
        if (cohort.size < getSetting("min_cohort_size")) return base
        val (mean, std, prior) = listOf("impostor_mean", "impostor_std", "cohort_prior_weight").map(::getSetting)
        val variance = (cohort.sumOf { (it - cohort.average()).pow(2) } + prior * std * std) / (cohort.size + prior)
        return max(base, (cohort.average() + (base - mean) * sqrt(variance) / std).toFloat())
    }

    private fun acquireHands(image: Plane): List<Tensors> {
        val inputs = mapOf("pixels" to image.buffer, "size" to packInts(image.width, image.height, image.rowStride))
        return generateSequence(runner.run("acquire", inputs)) { hand ->
            runner.run("acquire", inputs + ("roi" to hand.getValue("other_roi"))).takeIf { getReason(it) != "no_hand" }
        }.take(pipeline.getInt("max_hands")).toList()
    }

    private fun embed(hand: Tensors) = sequenceOf("image", "mirrored_image")
        .map { runner.run("embed", mapOf("image" to hand.getValue(it))).getValue("code") }
    private fun compare(code: ByteBuffer, name: String, signature: String = "match") =
        runner.run(signature, mapOf("probe" to code, "template" to getTemplate(name)))
    private fun realign(code: ByteBuffer, name: String) =
        compare(code, name, "realign").getFloat("score") - getSetting("realign_penalty")
    private fun selectCohort() = matching.getInt("cohort_size")
        .let { size -> List(size) { templates.keys.elementAt(it * (templates.size - 1) / (size - 1)) }.distinct() }
    private fun getTemplate(name: String) = ByteBuffer.wrap(templates[name]?.featureMap ?: ByteArray(0))
    private fun getSetting(key: String) = matching.getDouble(key).toFloat()
    private fun getThreshold(comparisonCount: Int) =
        matching.getJSONArray("thresholds").getDouble(ceil(log2(comparisonCount.toDouble())).toInt()).toFloat()
    private fun getReason(hand: Tensors, output: String = "status") =
        hand.getInt(output).let { if (it == 0) null else pipeline.getJSONArray("codes").getString(it) }
}
