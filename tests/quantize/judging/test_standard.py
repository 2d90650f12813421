import numpy as np
import pytest

from spikefold.network.errors import DataError
from spikefold.network.output import FINAL_FUNCTIONS
from spikefold.quantize.judging.aims import Agreement
from spikefold.quantize.judging.classes import balanced, with_rare_samples
from spikefold.quantize.judging.comparison import Comparison, Reading
from spikefold.quantize.judging.kinds import choose_standard, note_unused_labels
from tests.quantize.models import samples

X = samples(200, 40)
LOGITS = 6.0 * samples(200, 5, seed=1)
ANSWERS = LOGITS.argmax(axis=1)
# True labels are not the model's own answers: here its nearest tie goes the other way.
CLASSES, _TIE = ANSWERS.copy(), np.diff(np.sort(LOGITS))[:, -1].argmin()
CLASSES[_TIE] = np.argsort(LOGITS[_TIE])[-2]
LONE = LOGITS[:, :1]

LABELLED = "at most 1 point lost and no class more than 5 points worse"
AGREEING = "97% agreement, no class more than 10 points worse and an error of at most "
EACH = "an error of at most 5% in each output"


def standard_for(outputs, function="identity", y=None, x=X):
    return choose_standard(x[: len(outputs)], outputs, function, y, outputs.shape[1])


def shortfall(standard, expected, got, y=None, x=X):
    return standard.shortfall(standard.compare(expected, got, y, x))


@pytest.mark.parametrize(
    ("outputs", "function", "y", "aim"),
    [
        (LOGITS, "identity", CLASSES, LABELLED),
        (LOGITS, "identity", np.eye(5)[CLASSES], LABELLED),
        (
            LOGITS,
            "identity",
            ANSWERS,
            "at most 5 points lost and no class more than 10 points worse",
        ),
        (LONE, "identity", LONE > 0, LABELLED),
        (LOGITS, "log_softmax", None, "97% agreement and no class more than 10 points worse"),
        (LOGITS[:20], "log_softmax", None, AGREEING + "5%"),
        (LOGITS + [99, 0, 0, 0, 0], "log_softmax", None, AGREEING + "5%"),  # noqa: RUF005
        (LOGITS, "identity", None, AGREEING + "20%"),
        (LOGITS / 10, "identity", None, AGREEING + "5% in each output"),
        (LOGITS, "identity", LOGITS, EACH),
        (LONE, "identity", None, "an error of at most 5%"),
        (LONE, "identity", np.rint(LONE), "an error of at most 5%"),
        (X / 9, "identity", None, EACH),
        (X / 2, "identity", X / 3, EACH),
        (X / 2, "identity", CLASSES, "reconstruction errors within 40%"),
        (X / 2, "identity", X, "reconstruction errors within 40%"),
    ],
)
def test_the_aim_suits_the_task(outputs, function, y, aim, caplog):
    standard = standard_for(outputs, function, y)
    assert standard.wording == aim or (standard.task == "autoencoder" and aim in standard.wording)
    if y is not None:
        note_unused_labels(standard, outputs, y)
    assert not caplog.text


@pytest.mark.parametrize(
    ("y", "message"), [(CLASSES + 0.5, "not used"), (CLASSES[::-1], "no better than chance")]
)
def test_labels_that_do_not_describe_the_model_decide_nothing(y, message, caplog):
    standard = standard_for(LOGITS, y=y)
    note_unused_labels(standard, LOGITS, y)
    assert standard.wording.startswith("97% agreement") and message in caplog.text


@pytest.mark.parametrize(
    ("outputs", "y"),
    [
        (LOGITS, CLASSES + 1),
        (LOGITS[CLASSES < 4], CLASSES[CLASSES < 4] + 1),
        (LONE, (LONE[:, 0] > 0) + 1),
    ],
    ids=["all classes", "the last class is missing", "a lone output"],
)
def test_labels_counted_from_one_are_refused(outputs, y):
    with pytest.raises(DataError, match="counted from 1"):
        standard_for(outputs, y=y)


def test_labels_that_only_lack_the_first_class_are_taken():
    assert standard_for(LOGITS[CLASSES > 0], y=CLASSES[CLASSES > 0]).wording == LABELLED


@pytest.mark.parametrize(("y", "allowed"), [(CLASSES, 2), (None, 6)])
def test_the_limits_are_exact(y, allowed):
    standard = standard_for(LOGITS, "log_softmax", y)
    for wrong in (allowed, allowed + 1):
        got = np.concatenate([-LOGITS[:wrong], LOGITS[wrong:]])
        assert (shortfall(standard, LOGITS, got, y) <= 1) == (wrong == allowed)


def test_the_likely_loss_is_steadier_than_the_counted_one_and_no_kinder():
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(100, 512, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=2)
    noisy = logits + 0.4 * rng.normal(size=logits.shape)
    standard = standard_for(logits[0], y=labels[0], x=samples(512, 2))
    draws = zip(7 * logits, 7 * noisy, labels, strict=True)
    figures = [standard.figures(standard.compare(*draw, None)) for draw in draws]
    counted = np.array([each["float_accuracy"] - each["fixed_accuracy"] for each in figures])
    likely = np.array([each["likely_loss"] for each in figures])
    assert likely.std() < counted.std() / 2
    assert likely.mean() == pytest.approx(counted.mean(), rel=0.25)


def test_near_ties_that_are_all_lost_still_count():
    logits, labels = LOGITS.copy(), CLASSES.copy()
    logits[-20:], labels[-20:] = [1e-9, 0, -9, -9, -9], 0
    got = logits.copy()
    got[-20:, 1] = 1
    assert shortfall(standard_for(logits, y=labels), logits, got, labels) > 5


def test_a_softmaxs_likely_loss_is_the_same_whether_or_not_calibration_had_labels():
    rng = np.random.default_rng(0)
    labels = (LOGITS + rng.gumbel(size=LOGITS.shape)).argmax(axis=1)
    odds, noisy = map(FINAL_FUNCTIONS["softmax"], (LOGITS, LOGITS + rng.normal(size=LOGITS.shape)))
    standards = (standard_for(odds, "softmax", y) for y in (labels, None))
    first, second = (s.figures(s.compare(odds, noisy, labels, None)) for s in standards)
    assert first["likely_loss"] == second["likely_loss"] > 0


@pytest.mark.parametrize("size", [2, 33, 500])
def test_no_number_of_large_outputs_hides_a_small_ones_error(size):
    outputs = samples(200, size, seed=2) * np.append(np.full(size - 1, 1000.0), 1)
    got = outputs * np.append(np.ones(size - 1), 0)
    standard = standard_for(outputs, y=outputs)
    assert shortfall(standard, outputs, got) == pytest.approx(20, rel=0.02)
    assert f"output {size - 1}'s" in standard.outcome(standard.compare(outputs, got, None, None))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("rare", [[1] * 6, [1, 2, 3, 4, 5, 6]], ids=["one class", "one of each"])
def test_losing_the_rare_classes_misses_the_aim(rare, labelled):
    labels = np.append(np.zeros(994, int), rare)
    logits, constant = 9 * np.eye(7)[labels], 9 * np.eye(7)[0 * labels]
    y = labels if labelled else None
    standard = standard_for(logits, "log_softmax", y, samples(1000, 2))
    assert shortfall(standard, logits, logits, y) == 0
    assert "loses 6 of the 6 samples" in standard.outcome(
        standard.compare(logits, constant, y, None)
    )
    assert shortfall(standard, logits, constant, y) > 1


def test_false_alarms_that_swamp_a_rare_class_miss_the_aim():
    labels = np.append(np.zeros(3990, int), np.ones(10, int))
    logits, alarmed = 9 * np.eye(2)[labels], 9 * np.eye(2)[labels | (np.arange(4000) < 20)]
    standard = standard_for(logits, y=labels, x=samples(4000, 3))
    assert "20 more false alarms" in standard.outcome(
        standard.compare(logits, alarmed, labels, None)
    )
    assert shortfall(standard, logits, alarmed, labels) > 1


def test_a_chaotic_models_aim_has_a_floor():
    standard = standard_for(LOGITS / 10)
    chaotic = standard.allowing(standard.compare(LOGITS / 10, LOGITS[::-1] / 10, None, None))
    assert "90% agreement" in chaotic.wording and "at most 30%" in chaotic.wording


@pytest.mark.parametrize(
    ("count", "wrong", "missed"), [(30, 2, False), (200, 9, False), (200, 40, True)]
)
def test_a_miss_on_test_samples_must_be_beyond_luck(count, wrong, missed):
    standard = standard_for(LOGITS, "log_softmax")
    got = np.concatenate([-LOGITS[:wrong], LOGITS[wrong:count]])
    results = standard.compare(LOGITS[:count], got, None, None)
    assert standard.shortfall(results) > 1
    assert standard.misses_beyond_luck(results, None) == missed


@pytest.mark.parametrize("seed", range(5))
def test_every_part_of_a_draw_holds_the_rare_classes(seed):
    classes = np.random.default_rng(seed).choice(3, 20_000, p=[0.995, 0.003, 0.002])
    chosen = with_rare_samples(classes, 1000)
    assert len(set(chosen)) == 1000
    for half in np.split(classes[chosen], 2):
        assert (np.bincount(half)[1:] >= np.bincount(classes)[1:] // 2 - 1).all()
        assert np.bincount(half[balanced(half)]).min() == 500 // 6


def test_an_even_draw_is_left_as_it_is():
    classes = np.random.default_rng(0).integers(10, size=5000)
    assert with_rare_samples(classes, 512).tolist() == list(range(512))
    assert balanced(classes).tolist() == list(range(5000))


@pytest.mark.parametrize("function", ["identity", "softmax"])
def test_the_allowance_for_luck_in_agreement_is_steadier_than_the_count(function):
    rng, aim = np.random.default_rng(0), Agreement()
    logits = 3 * rng.standard_normal((100, 400, 10))
    noisy = logits + 0.07 * rng.standard_normal(logits.shape)
    finish, reading = FINAL_FUNCTIONS[function], Reading(function)
    draws = [
        Comparison(finish(a), finish(b), reading=reading)
        for a, b in zip(logits, noisy, strict=True)
    ]
    counted = np.array([aim.check(draw).ratio for draw in draws])
    unlucky = np.array([aim.unlucky_ratio(draw) for draw in draws])
    assert np.mean(unlucky > counted.mean()) > 0.9
    assert unlucky.mean() < 1.5 * counted.mean()
    assert unlucky.std() / unlucky.mean() < 0.55 * counted.std() / counted.mean()


@pytest.mark.parametrize(("noise", "least"), [(0.03, 0.97), (0.14, 0.96), (3, 0.96)])
def test_only_coarse_rounding_in_a_model_lowers_the_agreement_asked_for(noise, least):
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((2000, 10))
    rounding = Comparison(logits + noise * rng.standard_normal(logits.shape), logits)
    assert Agreement().beside(rounding).least == least
