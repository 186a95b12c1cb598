from etscope.targets.machine import cpu_in


def cores(*parts):
    return "".join(
        f"processor\t: {number}\nCPU implementer\t: {maker}\nCPU variant\t: 0x2\nCPU part\t: {part}\n\n"
        for number, (maker, part) in enumerate(parts)
    )


def test_an_arm_cpu_is_named_by_its_cores():
    listing = cores(*[("0x41", "0xd05")] * 4, ("0x41", "0xd0b"), ("0x51", "0xd0b"))
    assert cpu_in(listing) == "4 × Cortex-A55 + 1 × Cortex-A76 + 1 × core 0x51:0xd0b"
