from cli.support import script


def test_the_page_of_operators_is_current():
    script("scripts/list_operators.py", "--check")
