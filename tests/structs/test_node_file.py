def test_a_fault_that_quotes_half_a_surrogate_pair_can_be_printed():
    with pytest.raises(InvalidInput) as caught:
        nodes_from_entries([{"name": "a", "cpu": "\ud800", "\udc00": 1}])
    assert b'got "\\ud800"' in str(caught.value).encode()
