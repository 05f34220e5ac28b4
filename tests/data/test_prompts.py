"""Each prompt, letter for letter."""

import structlens_fast as sl
from structlens_fast.data.items import Question, Summary


def prompt(item, *shots):
    (text,) = sl.prompts_of(sl.Corpus("c", [item], list(shots)), shots=len(shots))
    return text


def test_a_chinese_question():
    shot = Question("哪个是水果？", ("苹果", "铁"), 0, subject="常识")
    asked = Question("哪个是金属？", ("苹果", "铁"), 1, subject="常识")
    assert prompt(asked, shot) == (
        "以下是关于(常识)的单项选择题，请直接给出正确答案的选项。\n"
        "哪个是水果？\n(A) 苹果\n(B) 铁\nAnswer: A\n\n"
        "哪个是金属？\n(A) 苹果\n(B) 铁\nAnswer:"
    )


def test_a_chinese_question_without_a_subject():
    assert prompt(Question("对吗？", ("对", "错"), context="天在下雨。")) == (
        "以下是单项选择题，请直接给出正确答案的选项。\n天在下雨。\n对吗？\n(A) 对\n(B) 错\nAnswer:"
    )


def test_an_english_question_with_two_options_and_a_context():
    assert prompt(Question("Is it wet?", ("yes", "no"), context="It rains.")) == (
        "The following are multiple choice questions. Respond with either A or B as your answer.\n"
        "It rains.\nIs it wet?\n(A) yes\n(B) no\nAnswer:"
    )


def test_summaries_in_both_languages():
    assert prompt(Summary("It rained.", ("Rain.",))) == (
        "You are given several news passages. Write a one-page summary of all news.\n\n"
        "News:\nIt rained.\n\nNow, write a one-page summary of all the news.\n\nSummary:"
    )
    assert prompt(Summary("今天开会。", ("开会",))) == (
        "下面有一段会议记录，请你阅读后，写一段总结，总结会议的内容。\n会议记录：\n今天开会。\n\n会议总结："
    )
