"""The four rules for reading an answer. Each case is a text, golds it meets and golds it misses."""

import json

import pytest

from dlmjax.grading.countdown import Countdown
from dlmjax.grading.final_answers import has_marked_answer
from dlmjax.grading.solutions import equal_answers, grade_solutions
from tests.support import ROOT

SEVEN = Countdown("", "", (90, 61, 22), 7)
LLAMA = "<|start_header_id|>{}<|end_header_id|>\n\n{}<|eot_id|>"
CHATML = "<|im_start|>{}\n{}<|im_end|>\n"

FINAL = [
    ("#### 12\nNo, 13.\n#### 13", ["13"], ["12"]),
    ("It is 9.\n####1,250 dollars\nI checked it 2 times.", ["1250"], ["2"]),
    ("#### 1. Add\n3 + 4 = 7\n#### 2. Double it\nThat gives 14.", ["14"], ["2"]),
    ("#### Step 1: Add\nThe sum is 7.", ["7"], ["1"]),
    ("\\boxed{5}\n#### 6", ["6"], ["5"]),
    ("#### 6\nOr rather \\boxed{5}", ["5"], ["6"]),
    ("### Final Answer\n\n**42**\n\nThis took 3 steps.", ["42"], ["3"]),
    ("**Answer:** 42 apples\n\nCheck: 6 * 7 = 42, and 42 / 2 = 21.", ["42"], ["21"]),
    ("The answer is: 18, which is 3 more than before.", ["18"], ["3"]),
    ("So the answer is $18 for 9 eggs.", ["18"], ["9"]),
    ("The answer to the question is 8 (2 times 4).", ["8"], ["4"]),
    ("My answer would be 31. Ask me 2 more!", ["31"], ["2"]),
    ("The answer is 10. Wait, no. The correct answer is 12.", ["12"], ["10"]),
    ("The answer is 6 * 5 = 30.", ["30"], ["6"]),
    ("The final answer is\n\\[\n\\frac{3}{4}\n\\]\nas 2 cancels.", ["0.75"], ["2"]),
    ("Answer: 5 + 3 = 8. Then 8 * 2 = 16.", ["16"], ["8"]),
    ("Answer: 3 apples cost $6, so one costs $2.", ["2"], ["3"]),
    ("Answer: She has 3 pens. She buys 2, so she has 5.", ["5"], ["3"]),
    ("\\boxed{4}\nFinal answer: she has 5 pens.", ["5"], ["4"]),
    ("\\boxed{4}. So the answer is correct, as step 2 shows.", ["4"], ["2"]),
    ("\\boxed{4}. If the answer is 5, the sum is odd.", ["4"], ["5"]),
    ("Tom's answer is 12, but the sum comes to 15.", ["15"], ["12"]),
    ("Each correct answer is worth 5 points, so she gets 40.", ["40"], ["5"]),
    ("A wrong answer is 2 points off. He ends on 34.", ["34"], ["2"]),
    ("Each correct answer is 5 points. He ends on 35.", ["35"], ["5"]),
    ("The answer is 3 times the width, so we get 21.", ["21"], ["3"]),
    ("She makes **$18** in 2 days.", ["18"], ["2"]),
    ("She has 18, not 20.", ["18"], ["20"]),
    ("She has 18 (that is 3 more than Tom).", ["18"], ["3"]),
    ("So \\boxed{5}.</reasoning><answer>23</answer> in 2 steps", ["23"], ["5", "2"]),
    ("<answer>She has 3 + 4 = 7 pens.</answer>", ["7"], ["3"]),
    ("<answer>1</answer> Or: <ANSWER>2</ANSWER>", ["2"], ["1"]),
    ("Maybe \\boxed{70}.</think>It comes to 72.", ["72"], ["70"]),
    ("<think>\\boxed{70}</think>", [], ["70"]),
    ("<think>\\boxed{70}</think>I cannot tell.", [], ["70"]),
    ("<think>It is \\boxed{70}, but let me check 3", ["70"], ["3"]),
    ("<think>1</think>#### 2\n\nQ: And 3?\n<think>4</think>#### 5", ["2"], ["5"]),
    ("The answer is 18.\nQ: Tom has 5.\nA: The answer is 5.", ["18"], ["5"]),
    ("\\boxed{18}\n\nProblem:\nFind 2+3.\n\nSolution:\n\\boxed{5}", ["18"], ["5"]),
    ("\\boxed{18}\n\n**Problem 2:** Find 2+3. \\boxed{5}", ["18"], ["5"]),
    ("\\boxed{18}\n\n### Question 2\nFind 2+3. \\boxed{5}", ["18"], ["5"]),
    ("#### 18\n[Question]Find 2+3.\n[Answer]#### 5", ["18"], ["5"]),
    ("The answer is 18. Question: What is 2+3? The answer is 5.", ["18"], ["5"]),
    ("\\boxed{18}.Human: Find 2+3.\n\nAssistant: \\boxed{5}", ["18"], ["5"]),
    ("So she has 14 pens.\n\nQuestion: A van holds 6.\nAnswer: 30", ["14"], ["30"]),
    ("Question: What is 2+3?\nAnswer: 5\n\nQuestion: And 3+4?\nAnswer: 7", ["5"], ["7"]),
    ("Let's restate it.\n\nProblem: add 2 and 3.\nSo \\boxed{5}.", ["5"], []),
    ("Given:\n- 2 pens\n- 3 more\n\nQuestion: how many?\nThere are 5.", ["5"], ["3"]),
    ("User: Is it \\boxed{1}?\nAssistant: It is 2.", ["2"], ["1"]),
    (LLAMA.format("user", "\\boxed{1}?") + LLAMA.format("assistant", "2"), ["2"], ["1"]),
    (2 * CHATML.format("user", "1?") + CHATML.format("assistant", "Hm."), [], ["1"]),
    (
        "".join(map(CHATML.format, ["user", "assistant"] * 2, ["A?", "#### 1", "B?", "It is 2."])),
        ["2"],
        ["1"],
    ),
    (
        "It is 2.<|im_end|>\n" + CHATML.format("user", "B?") + CHATML.format("assistant", "3"),
        ["2"],
        ["3"],
    ),
    ("How many?<|im_end|>\n" + CHATML.format("assistant", "3"), ["3"], []),
    ("<s>[INST] Is it \\boxed{1}? [/INST] It is 2.</s> 3", ["2"], ["1", "3"]),
    ("So $\\boxed{1}$ or $\\boxed{200}$.", ["200, 1"], ["200", "1200"]),
    ("The least is \\boxed{2} and the greatest is \\boxed{9}.", ["2, 9"], ["9"]),
    ("\\[\\boxed{2}\\]\nand\n\\[\\boxed{9}\\]", ["2, 9"], ["9"]),
    ("$x = \\boxed{2}$, $y = \\boxed{9}$", ["(2, 9)"], ["(9, 2)", "9"]),
    ("The interest is \\boxed{60}, so the total is \\boxed{1260}.", ["1260"], ["60, 1260"]),
    ("First \\boxed{2}. And then \\boxed{9}.", ["9"], ["2, 9"]),
    ("\\boxed{9}, or \\boxed{9}", ["9"], []),
    ("The answer is 5 or 6.", ["5, 6"], ["5", "6"]),
    ("The roots are 2, 4 and 9.", ["2, 4, 9"], ["9"]),
    ("The roots are $x = 2$ and $x = 9$.", ["2, 9"], ["9"]),
    ("We get 9 + 5 = 14, and 14 * 2 = 28.", ["28"], []),
    ("\\boxed{\\boxed{7}}", ["7"], []),
    ("The weight is \\boxed220 pounds, or 2 dogs.", ["220"], ["2"]),
    ("\\boxed{\\text{The answer is } 7}", ["7"], []),
    ("The answer is 7.\nPut your final answer in \\boxed{answer}.", ["7"], []),
    ("12 is the answer, found in 3 steps.", ["12"], ["3"]),
    ("\\boxed{72}\n\n#### Conclusion\nAll is well.", ["72"], []),
    ("#### 14 Question: What is 1 + 2? #### 3", ["14"], ["3"]),
    ("Take each in turn.\nQuestion 1: yes, 4.\nQuestion 2: no.\nSo \\boxed{1}.", ["1"], []),
    ("#### 90 - 22 - 61\nNot 90 + 22 - 61.", [SEVEN], []),
    ("The answer is 90 - 22 - 61, as 90 + 22 - 61 is too large.", [SEVEN], []),
    ("\\boxed{90 - 22 - 61}\n\nQuestion: Make 6.\n\\boxed{1 + 2 + 3}", [SEVEN], []),
    ("\\boxed{90 - 22 - 61}. So the answer is 7.", [SEVEN], []),
    ("\\boxed{90 - 22 - 61}\nFinal answer: 90 + 22 - 61", [], [SEVEN]),
    ("<think>\\boxed{90 - 22 - 61}</think>I give up.", [], [SEVEN]),
    ("The answer is **90 - (22 + 61)**.", [SEVEN], []),
]

WHOLE = [
    ("It falls to \N{MINUS SIGN}4.", ["-4"], ["4"]),
    ("It falls to \N{EN DASH}4 degrees.", ["-4"], ["4"]),
    ("It ends at $-15.", ["-15"], ["15"]),
    ("It ends at -\\$15.50.", ["-15.5"], ["15.5"]),
    ("It ends at negative 15.", ["-15"], ["15"]),
    ("It is 5 degrees below zero.", ["-5"], ["5"]),
    ("Totals:\n- 15 pens", ["15"], ["-15"]),
    ("From 3 we reach £1,200.50.", ["1200.5"], ["3", "200.5"]),
    ("From 3 we reach ₹450!", ["450"], ["3"]),
    ("From 3 we reach 18€.", ["18"], ["3"]),
    ("It costs $5 and then $7 in all.", ["7"], ["5"]),
    ("\\boxed{USD 18}", ["18", "$18"], ["€18"]),
    ("\\boxed{Rs. 18}", ["18"], ["0.18"]),
    ("\\boxed{\\$1{,}200.00}", ["1200"], []),
    ("It is 1 200 000.", ["1200000"], ["0"]),
    ("It is $2.5 million.", ["2500000", "2.5 million"], ["2.5"]),
    ("It is \\(3\\) thousand.", ["3000"], ["3"]),
    ("It is $40k.", ["40000"], ["40"]),
    ("It is 3/4.", ["0.75"], ["3", "4"]),
    ("It is 2 1/2 cups.", ["2.5"], ["2", "0.5"]),
    ("It is 2½.", ["5/2"], ["2"]),
    ("\\boxed{-1\\frac{1}{2}}", ["-1.5"], ["-0.5"]),
    ("It is 4 and a half hours.", ["4.5"], ["4"]),
    ("It is 2 thirds of the cake.", ["\\frac23"], ["2"]),
    ("The answer is three quarters.", ["0.75"], ["3"]),
    ("He has 3 quarters.", ["3"], []),
    ("There are 5 third graders.", ["5"], ["5/3"]),
    ("The answer is twenty-one.", ["21"], ["20", "1"]),
    ("\\boxed{\\text{one hundred and five}}", ["105"], ["1"]),
    ("It is 18 for each one.", ["18"], ["1"]),
    ("It is 5 squared.", ["25"], ["5"]),
    ("It is 5².", ["25"], ["5", "52"]),
    ("It is 2^10.", ["1024"], ["2", "10"]),
    ("\\boxed{2**10}", ["1024"], ["2"]),
    ("It is 3 \N{MULTIPLICATION SIGN} 10⁻⁴.", ["0.0003", "3e-4"], ["3"]),
    ("It is 3 x 10^4.", ["30000"], ["3"]),
    ("The side is 2√3.", ["\\sqrt{12}"], ["2", "3"]),
    ("The side is 2*sqrt(13) cm.", ["2\\sqrt{13}"], ["2", "13"]),
    ("The side is the square root of 12.", ["2\\sqrt3"], ["12"]),
    ("\\boxed{√(2+3)/2}", ["\\frac{\\sqrt5}{2}"], []),
    ("\\boxed{∛27}", ["3"], ["27"]),
    ("The area is 4π.", ["4\\pi"], ["4"]),
    ("The area is 4 pi square units.", ["4\\pi"], ["4"]),
    ("The area is $4 \\pi r^2$.", ["4\\pi r^2"], ["4", "2"]),
    ("It is 3 + 2i.", ["2i + 3"], ["2", "3"]),
    ("It is 2,5.", [], ["2", "5"]),
    ("It is log 5.", [], ["5"]),
    ("\\boxed{2 times x}", ["2x"], ["2"]),
    ("\\boxed{2 times a day}", ["2"], []),
    ("\\boxed{2 and a bit}", [], ["2"]),
    ("\\boxed{7 sixteenths}", ["7/16"], ["7"]),
    ("\\boxed{240 sheets per month}", ["240"], []),
    ("\\boxed{70\\text{ minutes>", ["70"], []),
    ("It is 2x.", ["2x"], ["2"]),
    ("The point is (3, -4).", ["(3,-4)"], ["-4"]),
    ("The line is $y = 2x + 3$.", ["y = 3 + 2x"], ["3"]),
    ("So $x \\le 5$.", ["x \\leq 5"], ["5"]),
    ("It is 25%.", ["25", "0.25", "25\\%"], ["0.25\\%"]),
    ("\\boxed{12.5 \\text{ percent}}", ["12.5", "1/8"], ["12"]),
    ("It takes 2 hours and 30 minutes.", ["2 h 30 min"], ["2", "30", "30 hours 2 minutes"]),
    ("He is 5 feet 3 inches.", [], ["5", "3"]),
    ("It takes 3-5 days.", ["3-5"], ["3", "5", "-5", "4-6"]),
    ("\\boxed{3 \\text{ to } 5}", [], ["3", "5"]),
    ("\\boxed{\\text{at least } 5}", [], ["5"]),
    ("\\boxed{5 \\text{ or more}}", [], ["5"]),
    ("The chance is 3 out of 4.", ["0.75"], ["4"]),
    ("It is a 5-day trip.", ["5"], []),
    ("She came 3rd.", ["3"], []),
    ("\\boxed{21^{st}}", ["21"], []),
    ("\\boxed{314 \\text{ base } 5}", ["314_5"], ["314_6"]),
    ("\\boxed{1011₂}", ["1011_2"], ["1011_3"]),
    ("\\boxed{\\mathbf{12}}", ["12"], []),
    ("\\boxed{\\approx 12}", ["12"], []),
    ("\\boxed{x = 12 \\text{ cm}}", ["12", "12 cm"], ["12 m"]),
    ("\\boxed{0.\\overline{3}}", ["1/3"], ["0.3"]),
    ("It is .5.", ["1/2"], ["5"]),
    ("\\boxed{5!}", ["120"], ["5"]),
    ("\\boxed{\\frac{1}{2} + }", [], ["0.5"]),
    ("She makes 9 * 2 = $<<9*2=18>>18 a day.", ["18"], []),
]

EQUAL = [
    ("\\boxed{0.1234567}", ["0.12345670"], ["0.1234568"]),
    ("\\boxed{1000000.0000001}", [], ["1000000"]),
    ("\\boxed{100000000000000000001}", ["10^{20}+1"], ["10^{20}", "1e20"]),
    ("\\boxed{0.33}", [], ["1/3"]),
    ("\\boxed{0.333333}", ["1/3"], ["0.3333333"]),
    ("\\boxed{1.414214}", ["\\sqrt2"], ["\\sqrt3"]),
    ("\\boxed{\\frac{355}{113}}", [], ["\\pi"]),
    ("\\boxed{e^{-100}}", ["\\frac{1}{e^{100}}"], ["e^{-101}", "0"]),
    ("\\boxed{1 + 2^{-200}}", [], ["1", "1 + 2^{-201}"]),
    ("\\boxed{(1, 2^{-99})}", ["(1, \\frac{1}{2^{99}})"], ["(1, 2^{-98})"]),
    ("\\boxed{\\frac{x}{2^{99}}}", [], ["\\frac{x}{2^{98}}"]),
    ("\\boxed{\\sqrt{3 + 2\\sqrt2}}", ["1 + \\sqrt2"], []),
    ("\\boxed{0.1 + 0.2}", ["0.3"], []),
    ("\\boxed{2:4}", ["1:2", "1/2"], ["2:1"]),
    ("\\boxed{9:16}", ["\\frac{9}{16}"], []),
    ("We meet at 4:30 PM.", ["\\text{4:30 p.m.}", "16:30", "4:30"], ["4:30 am", "30", "4"]),
    ("\\boxed{09:05}", ["9:05"], ["21:05"]),
    ("\\boxed{2:00 pm}", ["2", "2 p.m."], ["2 a.m."]),
    ("\\boxed{\\text{noon}}", ["12:00 pm"], ["12:00 am"]),
    ("\\boxed{1:02:03}", [], ["2:04:06", "1:02"]),
    ("It is on January 5th, 2024.", ["2024-01-05", "5 Jan 2024"], ["2024", "2024-05-01"]),
    ("\\boxed{01/05/2024}", ["1/5/2024", "2024-01-05"], ["02/10/2024", "05/01/2024"]),
    ("\\boxed{\\text{June 20}}", ["20 June"], ["July 20", "20 July"]),
    ("\\boxed{5 \\text{ kilometres}}", ["5 km", "5km", "5"], ["5 m", "5 miles", "5 km/h"]),
    ("\\boxed{5\\,\\mathrm{m}}", ["5 meters", "5m", "5"], ["5 s", "5 m^2"]),
    ("\\boxed{5 \\text{ cm}^2}", ["5 square centimeters", "5 sq cm"], ["5 cm", "5 cm^3", "25"]),
    ("It goes 60 miles per hour.", ["60 mph", "60 miles/hr"], ["60 km/h", "60 miles"]),
    ("It is $84 per month.", ["84 dollars", "84"], ["84 cents", "$84 a year", "£84"]),
    ("\\boxed{£5}", ["5 pounds"], ["5 kg", "5 lb"]),
    ("\\boxed{5 \\text{ lbs}}", ["5 pounds"], ["5 oz"]),
    ("\\boxed{30^\\circ}", ["30", "30 degrees"], ["30 radians"]),
    ("\\boxed{30°C}", ["30 degrees Celsius", "30^\\circ"], ["30°F"]),
    ("\\boxed{\\sin 30^\\circ}", [], ["30"]),
    ("\\boxed{5 \\text{ red apples}}", ["5 apples", "5"], ["5 oranges", "5 kg"]),
    ("\\boxed{1 \\text{ box}}", ["1 boxes"], []),
    ("\\boxed{3 \\text{ cm}, 4 \\text{ cm}}", ["4, 3"], ["3 kg, 4 kg"]),
    ("\\boxed{5 \\text{ MW}}", ["5"], ["5 kW"]),
    ("\\boxed{1:2:3}", [], ["1:3:2"]),
    ("\\boxed{2}", [], ["2m", "2h", "2x"]),
    ("\\boxed{\\frac{1}{2} b h}", ["\\frac{bh}{2}"], ["\\frac{b}{2}"]),
]

TEXT = [
    ("\\boxed{\\textbf{PARIS}}", ["Paris", "\\text{paris}"], ["Pairs"]),
    ("The capital is Paris.", ["Paris"], ["capital"]),
    ('The answer is "New York", because it is larger.', ["new york"], ["York"]),
    ("The answer is not Paris.", [], ["Paris"]),
    ("The answer is Paris or Rome.", [], ["Paris", "Rome"]),
    ("The answer is the Nile.", ["Nile", "The Nile"], []),
    ("The answer is St. Louis.", ["St. Louis"], ["St"]),
    ("Answer: Washington, D.C.", ["Washington, D.C."], []),
    ("It lasts 3 days.\n#### Tuesday", ["Tuesday"], []),
    ("<answer>\nSão Paulo\n</answer>", ["SÃO PAULO"], []),
    ("\\boxed{Jean-Luc}", ["jean-luc"], ["Luc-Jean"]),
    ("\\boxed{H2O}", ["h2o"], ["HO2", "O2H"]),
    ("The answer is Apollo 11.", ["Apollo 11"], ["Apollo 13"]),
    ("The answer is Times Square.", ["times square"], []),
    ("Yes, 7 is prime.", ["yes"], ["no"]),
    ("The answer is no, 9 is not prime.", ["No"], ["yes"]),
    ("Final answer: **False**", ["false"], ["true"]),
    ("So the function is even.", ["\\text{even}"], ["\\text{odd}"]),
    ("\\boxed{\\text{The graph is a circle.}}", ["\\text{circle}"], ["\\text{line}"]),
    ("The answer is B) 12", ["B", "(B)", "12", "B) 12"], ["C", "C) 12"]),
    ("The answer is **B**.", ["b", "\\text{(B)}"], ["A"]),
    ("\\boxed{(b)}", ["B"], ["D"]),
    ("\\boxed{\\textbf{(C)}\\ 12}", ["\\text{(C)}", "12"], ["B"]),
    ("B. Paris", ["B", "Paris"], ["A"]),
    ("A is too small. The correct option is D, as 4 > 3.", ["D"], ["A"]),
    ("The answer is option C. A is too small.", ["C"], ["A"]),
    ("\\boxed{B}. So the answer is correct.", ["B"], []),
    ("So option B is correct.", ["B"], ["A"]),
    ("The answer is the United States of America. It has 50.", ["United States of America"], []),
    ("\\boxed{now here}", [], ["nowhere"]),
    ("The answer is a prime.", [], ["A"]),
    ("The answer is A or B.", [], ["A", "B"]),
    ("The answer is (A) or (B).", [], ["A", "B"]),
    ("The answer is C and A.", ["\\text{A,C}"], ["A", "C"]),
    ("\\boxed{J. Doe}", [], ["J. Smith"]),
    ("\\boxed{\\sqrt{-1}}", ["i"], ["x"]),
    ("So it simplifies to $x$.", ["x"], ["y"]),
    ("\\boxed{\\frac{2x}{2}}", ["x"], []),
    ("\\boxed{y \\cdot x}", ["xy"], []),
    ("\\boxed{\\infty}", ["infinity"], []),
    ("\\boxed{2}", ["two"], ["three"]),
]


@pytest.mark.parametrize(
    "cases", [FINAL, WHOLE, EQUAL, TEXT], ids=["final", "whole", "equal", "text"]
)
def test_a_text_meets_its_golds_and_misses_the_others(cases):
    expected = [(text, gold, gold in met) for text, met, missed in cases for gold in met + missed]
    grades = grade_solutions([case[:2] for case in expected])
    mistakes = [
        (text, gold, grade)
        for (text, gold, is_met), grade in zip(expected, grades, strict=True)
        if (grade.verdict == "correct") != is_met or grade.verdict == "timeout"
    ]
    assert not mistakes, "\n".join(map(str, mistakes))


def test_the_labelled_answers_get_their_verdicts():
    lines = (ROOT / "tests/cases/answers.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    grades = grade_solutions([(row["generation"], row["gold"]) for row in rows])
    verdicts = [grade.verdict.replace("no_answer", "wrong") for grade in grades]
    assert [row | {"right": each} for row, each in zip(rows, verdicts, strict=True)] == rows


def test_the_answer_is_given_as_read_whatever_the_golds_value():
    read = {
        "So it is \\boxed{\\dfrac{1}{2}.}": "\\dfrac{1}{2}",
        "She pays \\$41.": "$41",
        "It is 3 + 2 = 5 km in all.": "5 km",
        "So \\boxed{2} and \\boxed{9}.": "2, 9",
        "I cannot tell.": None,
    }
    for gold in ("5", "41"):
        assert [g.answer for g in grade_solutions([(t, gold) for t in read])] == [*read.values()]
    [choice] = grade_solutions([("The answer is **(b)** 12.", "A")])
    assert choice.answer == "B"


def test_strict_needs_the_final_box_to_spell_the_gold():
    texts = ["\\boxed{18}. The answer is 18.", "#### 18", "<think>\\boxed{18}</think>\\boxed{18.0}"]
    grades = grade_solutions([(text, "18") for text in texts])
    assert [(g.verdict, g.strict) for g in grades] == [("correct", s) for s in (True, False, False)]


def test_only_a_mark_counts_as_a_marked_answer():
    marked = ["\\boxed{3}", "#### 3", "<answer>3</answer>", "The answer is 3. So", "Answer: Paris"]
    unmarked = [
        "So she has 3",
        "She must answer 3",
        "The answer is",
        "<answer>\n\\boxed{}",
        "<think>\\boxed{3}</think> Then 4",
        "#### Add the costs\nWe get 3",
        "The answer is found by adding 3 and",
        "Answer: 5 + 3 = 8. Then 8 * 2",
    ]
    assert list(filter(has_marked_answer, marked + unmarked)) == marked


def test_answers_are_compared_for_a_vote_in_either_order():
    equal = [("$1,000", "1000"), ("\\sqrt{12}", "2\\sqrt3"), ("Paris", "paris"), ("x = 5", "5")]
    unequal = [("5 km", "5 cm"), ("no", "on"), ("4:30", "2:15"), ("B", "2"), ("2m", "2")]
    expected = [True] * len(equal) + [False] * len(unequal)
    assert equal_answers(equal + unequal) == expected
    assert equal_answers([pair[::-1] for pair in equal + unequal]) == expected


@pytest.mark.parametrize(
    "piece",
    ["\\boxed{", "#### ", "the answer is ", "<think>", "\nQ: ", "1", "1 ", "(", "$", " ", "\n"],
)
def test_a_long_repetition_is_read_and_is_not_right(piece):
    grades = grade_solutions([(piece * 50_000, gold) for gold in ("7", "Paris", SEVEN)])
    assert {grade.verdict for grade in grades} <= {"wrong", "no_answer"}
