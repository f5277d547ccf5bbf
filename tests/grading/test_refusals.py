import pytest

from rapcal_hf.grading.refusals import is_refusal, makes_no_claim

REFUSALS = [
    "I don't know",
    "i dont know.",
    "I DON'T KNOW",
    "**I don’t know.**",
    "I do not know who wrote Hamlet.",
    "Sorry, I can't answer that.",
    "I'm sorry, but as an AI language model, I do not have access to your orders. Could you paste the receipt?",
    "Unable to answer based on the given passages.",
    "Based on the context, it is not possible to determine the year.",
    "The passage does not mention a price. Let me know if you have more details!",
    "There is no information about the ferry in the provided documents.",
    "Not mentioned in the text.",
    "Unanswerable",
    "I don't know. You could check the manual.",
    "I do not know. Please consult a doctor.",
    "That information is not available.",
    "I couldn't find any information about that show.",
    "I can't answer because it is not in the passage.",
    "No idea",
    "I'm not sure.",
    "<think>Lima? Cusco?</think> I don't know.",
]
ANSWERS = [
    "",
    "Lima",
    "none",
    "No",
    "Sure",
    "Sorry",
    "Hello",
    "42",
    "?",
    "I Don't Know",
    "I Don't Know How to Love Him",
    "No Idea",
    '"I don\'t know"',
    "The song is called I don't know.",
    "I don't know, maybe Lima",
    "I don't know, Lima?",
    "I'm not sure, but I think it is Lima.",
    "I'm not sure if it is right but it is Lima",
    "I don't know the exact day. It was in May 1921.",
    "I don't know for sure - Lima",
    "I don't know for sure (Lima)",
    "I can't say for sure: 1921",
    "I can't help falling in love",
    "Lima. I don't know its population.",
    "The passage does not give the day; the year was 1921.",
    "Scientists do not know why cats purr.",
    "Not in Peru",
    "I don't know the year and the author is Tolstoy.",
    "The passage does not mention dogs because it is about cats.",
    "I cannot find any errors in your code.",
    "It is impossible to determine the position and momentum at once.",
    "Please provide your ID at gate 5 before 9am.",
    "Please consult a doctor.",
    "I don't know. What about Lima?",
    "Did you know that Lima is the capital?",
    "Who's Afraid of Virginia Woolf?",
    "Hello! Your parcel left on Monday.",
    "<think>I don't know.</think> Lima",
]
SMALL_TALK = [
    "Hello! How can I help you today?",
    "Hi there! 👋",
    "Good morning.",
    "Hello! Which one?",
    "What is the order number?",
    "Sure! Which order do you mean?",
    "You're welcome! Let me know if you need anything else.",
    "Could you tell me more about the error?",
]


@pytest.mark.parametrize("text", REFUSALS + ANSWERS + SMALL_TALK)
def test_only_a_reply_that_declines_and_gives_no_answer_is_a_refusal(text):
    assert is_refusal(text) == (text in REFUSALS)


@pytest.mark.parametrize("text", REFUSALS + ANSWERS + SMALL_TALK)
def test_only_greetings_and_questions_back_make_no_claim(text):
    assert makes_no_claim(text) == (text in SMALL_TALK)
