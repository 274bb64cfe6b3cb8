"""`vm/demo desktop`, as it comes."""

from browsing import count
from worker import until


def test_the_address_that_it_prints_shows_veusz(demo, visit):
    person = visit(demo.url, "Veusz").ready().sees("application", "Veusz")
    # The selected graph has a blue frame.
    until(lambda: count(person.screen(), "blue") > 500)
