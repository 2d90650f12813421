from bench import records


def test_the_figures_page_shows_the_recorded_figures():
    assert records.PAGE.read_text() == records.page()
