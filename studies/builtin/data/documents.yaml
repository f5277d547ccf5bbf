# Model-written texts with their gold fields, for training builtin:json. None is an invoice, or about a restaurant, the
# weather or a cinema: those schemas are kept for the test. Some have the same layouts: `hotel` is built like E2E.
#
# A field is "TYPE" or "TYPE: description", a list of options, an object, or a list of one of those in `items`.
# A row is a text, its gold, and optionally plausible misreadings by JSON Pointer.
lease:
  schema: {landlord: string, tenant: string, start_date: date, end_date: date, monthly_rent: number, deposit: number, pets_allowed: boolean, guarantor: string}
  rows:
    - - "This agreement is made on 2 February 2024 between Harold Finch (the landlord) and Priya Nair (the tenant). The term runs from 1 March 2024 to 28 February 2025. Rent is £1,150 a month, and a deposit of £1,325 is held. No animals may be kept."
      - {landlord: Harold Finch, tenant: Priya Nair, start_date: "2024-03-01", end_date: "2025-02-28", monthly_rent: 1150, deposit: 1325, pets_allowed: false}
      - {/start_date: "2024-02-02"}
    - - "RESIDENTIAL LEASE\nOwner: Oakline Properties LLC\nResident: Marcus Bell\nCo-signer: Denise Bell\nMove-in: 09/15/2023\nLease ends: 09/14/2024\nRent per month: $2,040.00\nLate fee: $75.00\nCats and small dogs are welcome."
      - {landlord: Oakline Properties LLC, tenant: Marcus Bell, guarantor: Denise Bell, start_date: "2023-09-15", end_date: "2024-09-14", monthly_rent: 2040, pets_allowed: true}
      - {/monthly_rent: 75, /deposit: 75, /landlord: Oakline}
payslip:
  schema: {employer: string, employee: string, employee_id: string, pay_date: date, gross_pay: number, net_pay: number, bonus: number, currency: [USD, EUR, GBP, CHF]}
  rows:
    - - "Nordwind Systems GmbH\nPAYSLIP\nEmployee: Lena Hartmann\nStaff no. E-4471\nPeriod start: 01.05.2024\nPaid on: 28.05.2024\nGross pay €4,200.00\nIncome tax €812.50\nPension €390.60\nNet pay €2,996.90"
      - {employer: Nordwind Systems GmbH, employee: Lena Hartmann, employee_id: E-4471, pay_date: "2024-05-28", gross_pay: 4200, net_pay: 2996.9, currency: EUR}
      - {/pay_date: "2024-05-01", /net_pay: 812.5, /bonus: 390.6}
    - - "Cedar Valley Clinic\nEarnings statement for Tom Ruiz (ID 88213)\nCheck date: Jan 19, 2025\nBase 2,600.00 USD\nPerformance award 350.00 USD\nTotal earnings 2,950.00 USD\nTake-home 2,271.14 USD"
      - {employer: Cedar Valley Clinic, employee: Tom Ruiz, employee_id: "88213", pay_date: "2025-01-19", gross_pay: 2950, net_pay: 2271.14, bonus: 350, currency: USD}
      - {/gross_pay: 2600}
statement:
  schema: {bank: string, account_holder: string, statement_date: date, opening_balance: number, closing_balance: number, overdraft_limit: number, currency: string}
  rows:
    - - "Harbour Mutual\nCustomer: Sofia Lindqvist\nIssued 30 June 2024\nNext statement 31 July 2024\nBalance brought forward £2,310.45\nPaid in £1,900.00\nPaid out £2,655.10\nClosing balance £1,555.35"
      - {bank: Harbour Mutual, account_holder: Sofia Lindqvist, statement_date: "2024-06-30", opening_balance: 2310.45, closing_balance: 1555.35, currency: GBP}
      - {/statement_date: "2024-07-31", /closing_balance: 2655.1, /opening_balance: 1900, /currency: EUR}
    - - "Dear Mr Kenji Mori, your Sakura Trust account began the month with 412,000 yen and ended it with 388,500 yen. You may overdraw by up to 50,000 yen. This statement is dated 2024/11/30."
      - {bank: Sakura Trust, account_holder: Kenji Mori, statement_date: "2024-11-30", opening_balance: 412000, closing_balance: 388500, overdraft_limit: 50000, currency: JPY}
      - {/currency: CNY}
shipment:
  schema: {carrier: string, tracking_number: string, order_reference: string, ship_date: date, delivery_date: date, weight_kg: number, signature_required: boolean}
  rows:
    - - "Good news! Order A-99172 left our warehouse on March 4, 2025 with SwiftPost, and should reach you on March 7, 2025. Track it with SP4410092GB. Someone must sign for the parcel."
      - {carrier: SwiftPost, tracking_number: SP4410092GB, order_reference: A-99172, ship_date: "2025-03-04", delivery_date: "2025-03-07", signature_required: true}
    - - "Polar Freight\nWAYBILL PF-300418\nConsignee: Ortega Hardware\nDispatched: 2024-10-21\nETA: 2024-10-29\nPieces: 6\nWeight: 184.5 kg\nSignature: not needed"
      - {carrier: Polar Freight, tracking_number: PF-300418, ship_date: "2024-10-21", delivery_date: "2024-10-29", weight_kg: 184.5, signature_required: false}
      - {/carrier: Ortega Hardware, /weight_kg: 6}
    - - '{"courier": "DHL", "awb": "7741 2290 18", "your_ref": "WEB-5520", "picked_up": "2025-01-08T09:12:00Z", "kg": 2.3, "status": "in transit"}'
      - {carrier: DHL, tracking_number: "7741229018", order_reference: WEB-5520, ship_date: "2025-01-08", weight_kg: 2.3}
claim:
  schema: {claimant: string, policy_number: string, claim_number: string, incident_date: date, amount_claimed: number, cause: [fire, theft, flood, collision], police_report: boolean}
  rows:
    - - "My name is Grace Adeyemi, policy HM-220871. On the night of 14 August 2024 someone broke in and took two laptops, worth $2,400 together. I told the police the next day. I understand that my excess is $250."
      - {claimant: Grace Adeyemi, policy_number: HM-220871, incident_date: "2024-08-14", amount_claimed: 2400, cause: theft, police_report: true}
      - {/amount_claimed: 250}
    - - "CLAIM CL-7730\nInsured: Viktor Hale\nAdjuster: Mona Reyes\nPolicy: AU-51902\nDate of loss: 3 Dec 2023\nReported: 5 Dec 2023\nRear-ended at a red light.\nRepair estimate: 5,870.00"
      - {claimant: Viktor Hale, policy_number: AU-51902, claim_number: CL-7730, incident_date: "2023-12-03", amount_claimed: 5870, cause: collision}
      - {/claimant: Mona Reyes, /incident_date: "2023-12-05"}
lab:
  schema: {patient: {name: string, birth_date: date}, collected_on: date, physician: string, results: {items: {test: string, value: number}}, fasting: boolean}
  rows:
    - - "Patient: Omar Haddad\nDOB: 1971-06-22\nOrdered by Dr. Ellen Cho\nSample taken 2024-04-09, after a 12-hour fast\nGlucose 104 mg/dL\nCholesterol 212 mg/dL\nCreatinine 0.9 mg/dL"
      - {patient: {name: Omar Haddad, birth_date: "1971-06-22"}, collected_on: "2024-04-09", physician: Ellen Cho, results: [{test: Glucose, value: 104}, {test: Cholesterol, value: 212}, {test: Creatinine, value: 0.9}], fasting: true}
    - - "Blood was drawn from Ruth Klein on 2 May 2025, shortly after lunch. Her haemoglobin was 11.2 and her ferritin 18."
      - {patient: {name: Ruth Klein}, collected_on: "2025-05-02", results: [{test: haemoglobin, value: 11.2}, {test: ferritin, value: 18}], fasting: false}
prescription:
  schema: {drug: string, dose_mg: number, times_per_day: integer, days: "integer: length of the course", route: [oral, topical, injection, inhaled], allergy: string, with_food: boolean}
  rows:
    - - "Take amoxicillin 500 mg by mouth three times a day for seven days, with meals."
      - {drug: amoxicillin, dose_mg: 500, times_per_day: 3, days: 7, route: oral, with_food: true}
    - - "She is allergic to penicillin, so we start doxycycline tablets, 100mg, 2 times daily on an empty stomach."
      - {drug: doxycycline, dose_mg: 100, times_per_day: 2, route: oral, allergy: penicillin, with_food: false}
    - - "Rub hydrocortisone cream on the rash for 10 days."
      - {drug: hydrocortisone, days: 10, route: topical}
job:
  schema: {title: string, company: string, city: string, salary_min: number, salary_max: number, contract: [full-time, part-time, internship, freelance], remote: boolean, seniority: [junior, mid, senior]}
  rows:
    - - "Lumen Analytics is hiring a Data Engineer in Dublin. It is a permanent, full time post for someone with at least eight years of experience, and pays €70k to €85k. You must work on site."
      - {title: Data Engineer, company: Lumen Analytics, city: Dublin, salary_min: 70000, salary_max: 85000, contract: full-time, remote: false, seniority: senior}
    - - "Work from anywhere as a copywriter for Pebble & Co, twenty hours a week. No experience needed."
      - {title: copywriter, company: Pebble & Co, contract: part-time, remote: true, seniority: junior}
    - - "Summer intern wanted: lab assistant at BioForge, Leiden."
      - {title: lab assistant, company: BioForge, city: Leiden, contract: internship, seniority: junior}
meeting:
  schema: {organizer: string, topic: string, date: date, start_time: time, end_time: time, room: string, attendees: {items: string}}
  rows:
    - - "From: Nadia Petrova\nSent: 3 September 2024\n\nLet's do the budget review on Thursday 12 September, from 2:30 pm to 4 pm, in the Maple Room. I have invited Carlos and Wei. Jonas is on leave."
      - {organizer: Nadia Petrova, topic: budget review, date: "2024-09-12", start_time: "14:30:00", end_time: "16:00:00", room: Maple Room, attendees: [Carlos, Wei]}
      - {/date: "2024-09-03", /attendees/1: Jonas, /start_time: "02:30:00"}
    - - "set up a call about onboarding with fatima at 9:15 on oct 2nd 2025"
      - {topic: onboarding, date: "2025-10-02", start_time: "09:15", attendees: [fatima]}
hotel:
  schema: {name: string, kind: [hotel, hostel, guest house, campsite], price: [budget, mid-range, luxury], guest rating: [poor, fair, excellent], setting: [seaside, old town, countryside], dogFriendly: ["yes", "no"], closeTo: string}
  rows:
    - - "The Lantern is an inexpensive hostel by the beach, a short walk from Marlow Pier. Guests love it."
      - {name: The Lantern, kind: hostel, price: budget, guest rating: excellent, setting: seaside, closeTo: Marlow Pier}
    - - "Not far from Castle Gate, in the historic quarter, you will find Villa Serena, a very expensive hotel that does not take dogs."
      - {name: Villa Serena, kind: hotel, price: luxury, setting: old town, dogFriendly: "no", closeTo: Castle Gate}
    - - "Fern Hollow is a dog friendly campsite with terrible reviews."
      - {name: Fern Hollow, kind: campsite, guest rating: poor, dogFriendly: "yes"}
    - - "With average prices and so-so ratings, Birch Lodge sits among fields near Stone Mill. Pets are welcome."
      - {name: Birch Lodge, price: mid-range, guest rating: fair, setting: countryside, dogFriendly: "yes", closeTo: Stone Mill}
    - - "There is a guest house called Blue Door in the old town."
      - {name: Blue Door, kind: guest house, setting: old town}
    - - "Near the Grand Aquarium is a luxury place, Palm Court. Its guest rating is excellent."
      - {name: Palm Court, price: luxury, guest rating: excellent, closeTo: Grand Aquarium}
game:
  schema: {title: string, developer: string, genre: [puzzle, racing, shooter, strategy, role-playing], platform: [PC, PlayStation, Xbox, Switch], review_score: [2 of 10, 5 of 10, 9 of 10], length: [under 10 hours, 10-40 hours, over 40 hours], hasMultiplayer: ["yes", "no"]}
  rows:
    - - "Iron Tide is a single-player strategy game for the PC from Redfox Studio, which critics scored 9 of 10."
      - {title: Iron Tide, developer: Redfox Studio, genre: strategy, platform: PC, review_score: 9 of 10, hasMultiplayer: "no"}
    - - "You can race your friends online in Drift Kings on Xbox, though you will finish it in less than ten hours."
      - {title: Drift Kings, genre: racing, platform: Xbox, length: under 10 hours, hasMultiplayer: "yes"}
    - - "Moonwell, an RPG that lasts more than 40 hours, got five out of ten."
      - {title: Moonwell, genre: role-playing, review_score: 5 of 10, length: over 40 hours}
    - - "Tiny Owl made Gridlock for the Switch. It has no multiplayer and takes between 10 and 40 hours."
      - {title: Gridlock, developer: Tiny Owl, platform: Switch, length: 10-40 hours, hasMultiplayer: "no"}
car:
  schema: {make: string, model: string, year: integer, mileage: integer, price: number, fuel: [petrol, diesel, electric, hybrid], transmission: [manual, automatic], accident_free: boolean, colour: string}
  rows:
    - - "Selling my 2017 Toyota Corolla, silver, 84,000 miles, automatic. Never been in a crash. Paid $19,500 new, asking $11,200."
      - {make: Toyota, model: Corolla, year: 2017, mileage: 84000, price: 11200, transmission: automatic, accident_free: true, colour: silver}
      - {/price: 19500}
    - - "Renault Zoe (2020), runs on battery only. Front wing replaced after a collision in 2022. 9.5k euros."
      - {make: Renault, model: Zoe, year: 2020, price: 9500, fuel: electric, accident_free: false}
      - {/year: 2022}
funding:
  schema: {company: string, amount_raised: number, valuation: number, lead_investor: string, round: [seed, series_a, series_b, series_c], ceo: string, country: "string: ISO code"}
  rows:
    - - "Berlin, Germany. Voltaic has raised $42 million in a Series B led by Northgate Capital, with Ember Ventures taking part. The deal values it at $1.1 billion, said chief executive Anja Weber."
      - {company: Voltaic, amount_raised: 42000000, valuation: 1100000000, lead_investor: Northgate Capital, round: series_b, ceo: Anja Weber, country: DE}
      - {/lead_investor: Ember Ventures, /amount_raised: 42, /country: FR}
    - - "Kenya's ShambaLink closed a $2.5M seed round on Monday. It competes with AgriOne."
      - {company: ShambaLink, amount_raised: 2500000, round: seed, country: KE}
      - {/company: AgriOne, /lead_investor: AgriOne}
support:
  schema: {customer_name: string, email: string, phone: string, product: string, sentiment: [positive, neutral, negative], wants_refund: boolean, summary: "string: the problem in a few words"}
  rows:
    - - "This is the third time I write. My AeroBlend mixer stopped turning after two days and nobody answers. I want my money back. Dana Whitlock, dana.w@example.com"
      - {customer_name: Dana Whitlock, email: dana.w@example.com, product: AeroBlend mixer, sentiment: negative, wants_refund: true, summary: The mixer broke soon after purchase}
      - {/summary: The mixer arrived in the wrong colour, /email: dana@example.com}
    - - "Agent (Leo): How can I help?\nCustomer: Hi, I'm Samir. I love the TrailCam 3, but I can't pair it with my phone. No refund needed, just call me on (415) 555-0132."
      - {customer_name: Samir, phone: "4155550132", product: TrailCam 3, sentiment: positive, wants_refund: false, summary: Camera does not connect to the phone}
      - {/customer_name: Leo, /summary: Camera battery drains quickly, /product: TrailCam}
incident:
  schema: {service: string, severity: [low, medium, high, critical], started_at: date-time, error_rate: "number: as a fraction", root_cause: string, resolved: boolean, on_call: string}
  rows:
    - - "2025-02-11 03:41 ALERT checkout-api 5xx at 18%, severity critical\n2025-02-11 03:44 paged Ines Duarte\n2025-02-11 04:20 cause: expired TLS certificate\n2025-02-11 04:32 all clear, incident closed"
      - {service: checkout-api, severity: critical, started_at: "2025-02-11T03:41:00", error_rate: 0.18, root_cause: expired TLS certificate, resolved: true, on_call: Ines Duarte}
      - {/started_at: "2025-02-11T04:32:00"}
    - - "A minor glitch has slowed the search indexer since 6 June 2024 at 5:05 pm. We are still looking into why."
      - {service: search indexer, severity: low, started_at: "2024-06-06T17:05:00", resolved: false}
paper:
  schema: {title: string, authors: {items: string}, journal: string, year: integer, sample_size: integer, design: [randomised trial, cohort study, case report, meta-analysis], funder: string}
  rows:
    - - "Okoye and Brandt (2021). Sleep and Recall in Teenagers. Journal of Adolescent Health. Of 640 pupils who were invited, 412 took part and were assigned at random to two bedtimes."
      - {title: Sleep and Recall in Teenagers, authors: [Okoye, Brandt], journal: Journal of Adolescent Health, year: 2021, sample_size: 412, design: randomised trial}
      - {/sample_size: 640, /title: Sleep and Recall}
    - - "In The Lancet, Maria Silva pools 31 earlier studies of statins. The Wellcome Trust paid for the work."
      - {authors: [Maria Silva], journal: The Lancet, design: meta-analysis, funder: Wellcome Trust}
packing:
  schema: {site: string, requested_by: string, needed_by: date, lines: {items: {item: string, quantity: integer}}}
  rows:
    - - "Stock request for Eastfield Depot\n| Item | Bin | Qty |\n| --- | --- | --- |\n| Safety gloves | 14 | 120 |\n| Hard hats | 9 | 35 |\n| Ear plugs | 22 | 400 |\nRequested by: Paul Dunn\nApproved by: Aiko Sato"
      - {site: Eastfield Depot, requested_by: Paul Dunn, lines: [{item: Safety gloves, quantity: 120}, {item: Hard hats, quantity: 35}, {item: Ear plugs, quantity: 400}]}
      - {/requested_by: Aiko Sato, /lines/1/quantity: 9}
    - - "We need twelve pallets, forty-five straps and 3 ramps at the Leeds yard before 20 Nov 2024."
      - {site: Leeds yard, needed_by: "2024-11-20", lines: [{item: pallets, quantity: 12}, {item: straps, quantity: 45}, {item: ramps, quantity: 3}]}
match:
  schema: {home: {team: string, goals: integer}, away: {team: string, goals: integer}, venue: string, attendance: integer, extra_time: boolean}
  rows:
    - - "Hosts Riverton scored three goals at Elm Park, while the visitors Ashby United managed only one. 12,480 watched a match that was settled within ninety minutes."
      - {home: {team: Riverton, goals: 3}, away: {team: Ashby United, goals: 1}, venue: Elm Park, attendance: 12480, extra_time: false}
      - {/away/team: Ashby}
passport:
  schema: {surname: string, given_name: string, document_number: string, date_of_birth: date, expiry_date: date, place_of_birth: string, middle_name: string}
  rows:
    - - "PASSPORT\nNo. X4471902\nSurname\nNOVAK\nGiven names\nTEREZA\nDate of birth\n17 APR 1988\nPlace of birth\nBRNO\nDate of issue\n05 JAN 2020\nDate of expiry\n04 JAN 2030"
      - {surname: Novak, given_name: Tereza, document_number: X4471902, date_of_birth: "1988-04-17", expiry_date: "2030-01-04", place_of_birth: Brno}
      - {/expiry_date: "2020-01-05"}
donation:
  schema: {charity: string, donor: string, reference: string, received_on: date, amount: number, currency: [USD, EUR, GBP, INR], campaign: string}
  rows:
    - - "Clearwater Aid\nTHANK YOU DN-60213\nFrom: Arjun Mehta\nReceived: 14/07/2024\nPrinted: 21/07/2024\nAmount ₹15,000\nGiven so far this year ₹42,500"
      - {charity: Clearwater Aid, donor: Arjun Mehta, reference: DN-60213, received_on: "2024-07-14", amount: 15000, currency: INR}
      - {/amount: 42500, /received_on: "2024-07-21"}
    - - "Open Shelf Foundation thanks Beth Carver for her gift of two hundred and fifty pounds to the Winter Reading appeal, which arrived on the 3rd of January 2025. Our goal is £10,000."
      - {charity: Open Shelf Foundation, donor: Beth Carver, received_on: "2025-01-03", amount: 250, currency: GBP, campaign: Winter Reading}
      - {/amount: 10000}
taxi:
  schema: {pickup: "string: where from", dropoff: "string: where to", when: "string: time of the ride", vehicle_type: "string: kind of car", passengers: "string: how many people", driver_name: "string: who drives", payment_method: "string: card or cash", luggage: "string: what they carry"}
  rows:
    - ["get me a cab to Union Station in ten minutes", {dropoff: Union Station, when: in ten minutes, vehicle_type: cab}]
    - ["I need a minivan for six from Logan Airport", {pickup: Logan Airport, vehicle_type: minivan, passengers: six}]
    - ["Can Pedro pick me up tomorrow morning?", {when: tomorrow morning, driver_name: Pedro}]
    - ["Book a ride from Soho to Camden, I'll pay cash", {pickup: Soho, dropoff: Camden, payment_method: cash}]
    - ["is there a limo that takes two suitcases at 8 pm", {when: 8 pm, vehicle_type: limo, luggage: two suitcases}]
    - ["Take me to Denver", {dropoff: Denver}]
home:
  schema: {device: "string: what to control", room: "string: part of the house", colour: "string: shade of light", level: "string: how much", schedule: "string: when", scene_name: "string: name of a preset", brand: "string: maker", direction: "string: up or down"}
  rows:
    - ["Make the lamp in the study blue", {device: lamp, room: study, colour: blue}]
    - ["turn the thermostat down at midnight", {device: thermostat, schedule: midnight, direction: down}]
    - ["Start Cosy Evening in the living room", {room: living room, scene_name: Cosy Evening}]
    - ["set the Sonos speaker to 40 percent", {device: speaker, level: 40 percent, brand: Sonos}]
    - ["Will the heater be on next Friday?", {device: heater, schedule: next Friday}]
    - ["please open the blinds", {device: blinds}]
shop:
  schema: {product_type: "string: kind of goods", brand: "string: maker", store_name: "string: name of the shop", size: "string: how large", material: "string: what it is made of", town: "string: where", budget: "string: most to pay", delivery_day: "string: when"}
  rows:
    - ["Find leather boots at Harrods", {product_type: boots, store_name: Harrods, material: leather}]
    - ["where can i buy a large tent in Tucson", {product_type: tent, size: large, town: Tucson}]
    - ["Show me Bosch drills under 90 dollars", {product_type: drills, brand: Bosch, budget: 90 dollars}]
    - ["Can Green Valley Market deliver on Saturday?", {store_name: Green Valley Market, delivery_day: Saturday}]
    - ["I want a wool scarf by tomorrow", {product_type: scarf, material: wool, delivery_day: tomorrow}]
    - ["What is on sale in Port Elizabeth?", {town: Port Elizabeth}]
transfer:
  schema: {recipient: string, amount: number, currency: string, from_account: [checking, savings, business], date: date, memo: string, recurring: boolean}
  rows:
    - ["Send Maya 75 euros from my savings for the concert tickets, just this once.", {recipient: Maya, amount: 75, currency: EUR, from_account: savings, memo: concert tickets, recurring: false}, {/currency: USD}]
    - ["Pay Brookside Gym $39.99 every month, starting 1 Feb 2025.", {recipient: Brookside Gym, amount: 39.99, currency: USD, date: "2025-02-01", recurring: true}, {/currency: GBP}]
    - ["Bitte überweisen Sie am 3. März 2025 1.250,50 € an Jonas Keller.", {recipient: Jonas Keller, amount: 1250.5, currency: EUR, date: "2025-03-03"}, {/currency: CHF}]
utility:
  schema: {supplier: string, account_number: string, period_end: date, usage_kwh: number, amount_to_pay: number, pay_by: date, discount: number, is_overdue: boolean}
  rows:
    - - "BrightGrid Energy\nYour electricity statement\nMrs A. Thornton, 12 Weir Lane, Derby\nAccount no: 5530-118-42\nMeter: K09-77310\nPeriod: 1 Oct 2024 to 31 Dec 2024\nPrevious reading 18,204\nCurrent reading 19,116\nUsed: 912 kWh\nStanding charge £48.30\nEnergy £223.44\nLast payment, thank you £250.00\nPlease pay £271.74 by 21 January 2025\nYour account is up to date."
      - {supplier: BrightGrid Energy, account_number: 5530-118-42, period_end: "2024-12-31", usage_kwh: 912, amount_to_pay: 271.74, pay_by: "2025-01-21", is_overdue: false}
      - {/account_number: K09-77310, /amount_to_pay: 223.44, /period_end: "2024-10-01", /usage_kwh: 19116, /discount: 48.3}
    - - "FINAL REMINDER from Prairie Power. Account 70022961 is 30 days past due. You used 1,480 kWh up to 08/31/2023. After your loyalty credit of $15.00, you owe $196.20, which must reach us by 10/16/2023. Reconnection would cost $60."
      - {supplier: Prairie Power, account_number: "70022961", period_end: "2023-08-31", usage_kwh: 1480, amount_to_pay: 196.2, pay_by: "2023-10-16", discount: 15, is_overdue: true}
      - {/amount_to_pay: 60}
resume:
  schema: {full_name: string, email: string, current_employer: string, years_of_experience: integer, degree: [bachelor, master, doctorate], skills: {items: string}, willing_to_relocate: boolean, website: string}
  rows:
    - - "Imani Okafor\nimani.okafor@example.org | +44 20 7946 0321 | Bristol\n\nProfile\nBackend developer with nine years of experience, the last 4 as a team lead. Happy to move abroad for the right role.\n\nExperience\n2021 to present: Staff Engineer, Tidewater Bank. Led the move of the payments platform to the cloud.\n2016 to 2021: Developer, Kestrel Games. Built matchmaking for two million players.\n\nEducation\nMSc in Computer Science, University of Leeds, 2015\n\nSkills: Python, Go, Kubernetes\nInterests: climbing, chess\n\nReference: Hugh Barlow, h.barlow@example.com"
      - {full_name: Imani Okafor, email: imani.okafor@example.org, current_employer: Tidewater Bank, years_of_experience: 9, degree: master, skills: [Python, Go, Kubernetes], willing_to_relocate: true}
      - {/current_employer: Kestrel Games, /email: h.barlow@example.com, /years_of_experience: 4, /skills/2: chess, /full_name: Hugh Barlow}
    - - "I'm Luis Ferreira, a statistician at Medora Labs. I finished my PhD in Porto, and I mostly work with Stata and SQL. Moving is not an option for me. See www.example.net/luis for my papers."
      - {full_name: Luis Ferreira, current_employer: Medora Labs, degree: doctorate, skills: [Stata, SQL], willing_to_relocate: false, website: www.example.net/luis}
contract:
  schema: {provider: string, client: string, effective_date: date, term_months: integer, annual_fee: number, notice_days: "integer: notice of termination", governing_law: string, auto_renews: boolean, liability_cap: number, arbitrator: string}
  rows:
    - - "MASTER SERVICES AGREEMENT\n\nThis agreement, signed on April 18, 2024, is between Corvid Software Inc. (\"Provider\") and Hallam Logistics LLC (\"Client\").\n\n1. Term. It takes effect on May 1, 2024 and lasts twenty-four (24) months. It then renews automatically for periods of 12 months.\n\n2. Fees. Client shall pay $86,000 per year, and a one-time setup charge of $7,500. Payment is due within 45 days. Late amounts bear interest at 1.5% a month.\n\n3. Termination. Either party may terminate on ninety (90) days' written notice.\n\n4. Confidentiality. Each party shall keep the other's information secret for five years, and may share it only with its auditor, Finch & Wray LLP.\n\n5. Liability. Neither party's liability shall exceed $250,000.\n\n6. Law. This agreement is governed by the laws of Delaware. Notices go to Provider's office in Texas."
      - {provider: Corvid Software Inc., client: Hallam Logistics LLC, effective_date: "2024-05-01", term_months: 24, annual_fee: 86000, notice_days: 90, governing_law: Delaware, auto_renews: true, liability_cap: 250000}
      - {/effective_date: "2024-04-18", /term_months: 12, /annual_fee: 7500, /notice_days: 45, /governing_law: Texas, /arbitrator: Finch & Wray LLP}
    - - "Greenleaf Cleaning will clean the offices of Sato Dental for six months from 9 September 2024. The contract will not renew. Any dispute goes to Judith Amsel for arbitration."
      - {provider: Greenleaf Cleaning, client: Sato Dental, effective_date: "2024-09-09", term_months: 6, auto_renews: false, arbitrator: Judith Amsel}
earnings:
  schema: {company: string, quarter: [Q1, Q2, Q3, Q4], revenue: number, net_income: number, growth_percent: number, dividend_per_share: number, cfo: string, raised_guidance: boolean}
  rows:
    - - "Halcyon Foods today reported results for the third quarter. Sales rose 12% to $3.4 billion, from $3.04 billion a year earlier. Operating profit was $510 million, and net income $362 million. \"Demand held up well in every region,\" said chief executive Rob Tanaka. The board declared a dividend of $0.45 a share; earnings per share were $1.92. Finance chief Elena Marsh said that the company now expects more for the full year than it had forecast in July. It will open 14 plants by 2027, most of them in Asia, and has finished buying back its shares. Its rival, Dunmore Brands, reports next week."
      - {company: Halcyon Foods, quarter: Q3, revenue: 3400000000, net_income: 362000000, growth_percent: 12, dividend_per_share: 0.45, cfo: Elena Marsh, raised_guidance: true}
      - {/revenue: 3040000000, /net_income: 510000000, /cfo: Rob Tanaka, /dividend_per_share: 1.92, /company: Dunmore Brands}
    - - "Norvik AB, Q1 update\nRevenue: 48,200\nCost of sales: 30,150\nNet income: 5,075\nThe outlook is unchanged."
      - {company: Norvik AB, quarter: Q1, revenue: 48200, net_income: 5075, raised_guidance: false}
      - {/net_income: 30150}
rental:
  schema: {driver: string, confirmation_code: string, pickup_location: string, pickup_date: date, return_date: date, total_price: number, insurance_included: boolean, promo_code: string}
  rows:
    - - "Hi Noor,\n\nThanks for calling. You first asked for 3 June 2025, but as agreed we have moved the pickup to 5 June 2025, at Lisbon Airport. You bring the car back in Faro on 12 June 2025. The booking is in the name of Noor Rahman, and its code is QX7L2P.\n\nThe daily rate is €38, so with fees the whole rental comes to €301.50. We will block a deposit of €500 on your card. Insurance is not part of the price.\n\nBest,\nTiago Sousa"
      - {driver: Noor Rahman, confirmation_code: QX7L2P, pickup_location: Lisbon Airport, pickup_date: "2025-06-05", return_date: "2025-06-12", total_price: 301.5, insurance_included: false}
      - {/pickup_date: "2025-06-03", /pickup_location: Faro, /total_price: 38, /driver: Tiago Sousa}
    - - "Confirmation #88410273\nRenter: Chloe Martin\nPick up: Tampa Downtown, 02/14/2025\nDrop off: 02/17/2025\nBase rate $165.00\nCoupon SUN10 -$16.50\nFull cover $42.00\nEstimated total $190.50"
      - {driver: Chloe Martin, confirmation_code: "88410273", pickup_location: Tampa Downtown, pickup_date: "2025-02-14", return_date: "2025-02-17", total_price: 190.5, insurance_included: true, promo_code: SUN10}
      - {/total_price: 165}
discharge:
  schema: {patient_name: string, age: integer, diagnosis: string, admitted: date, discharged: date, medications: {items: string}, smoker: boolean, has_diabetes: boolean, next_of_kin: string}
  rows:
    - - "Walter Nyberg, a 67-year-old retired teacher, was admitted on 11 Jan 2025 with a cough and fever. A scan ruled out pulmonary embolism and confirmed pneumonia. He has type 2 diabetes, and has never smoked. His father had a stroke at 71. He improved on antibiotics and went home on 16 Jan 2025, taking metformin and azithromycin. Ibuprofen was stopped. Dr. Amara Singh will see him again on 30 Jan 2025."
      - {patient_name: Walter Nyberg, age: 67, diagnosis: pneumonia, admitted: "2025-01-11", discharged: "2025-01-16", medications: [metformin, azithromycin], smoker: false, has_diabetes: true}
      - {/diagnosis: pulmonary embolism, /age: 71, /medications/1: Ibuprofen, /discharged: "2025-01-30", /next_of_kin: Amara Singh}
    - - "Pt: Rosa Delgado, 34 F\nIn: 2024-07-02\nOut: 2024-07-04\nDx: appendicitis\nSmokes 10 a day\nMeds: paracetamol\nContact: Miguel Delgado (husband)"
      - {patient_name: Rosa Delgado, age: 34, diagnosis: appendicitis, admitted: "2024-07-02", discharged: "2024-07-04", medications: [paracetamol], smoker: true, next_of_kin: Miguel Delgado}
      - {/age: 10}
laptop:
  schema: {brand: string, screen_inches: number, memory_gb: integer, storage_gb: integer, price: number, condition: [new, used, refurbished], in_stock: boolean, warranty_years: integer}
  rows:
    - - "Veltro Air 14.2\" laptop, 16 GB RAM, 512 GB SSD, 1.3 kg. Professionally restored and tested. Was $1,099, now $849. Sold out. Rated 4.6 by 212 buyers."
      - {brand: Veltro, screen_inches: 14.2, memory_gb: 16, storage_gb: 512, price: 849, condition: refurbished, in_stock: false}
      - {/price: 1099, /screen_inches: 1.3}
    - - '{"maker": "Okina", "display": "15.6 in", "ram": "32 GB", "disk": "1000 GB", "offer": {"price": 1420.0, "shipping": 12.5, "available": true, "state": "new"}, "guarantee": "3 years"}'
      - {brand: Okina, screen_inches: 15.6, memory_gb: 32, storage_gb: 1000, price: 1420, condition: new, in_stock: true, warranty_years: 3}
      - {/price: 12.5}
fine:
  schema: {authority: string, notice_number: string, plate: string, offence_date: date, penalty: number, currency: [USD, EUR, GBP], officer_id: string}
  rows:
    - - "Westbury Borough Council\nPENALTY NOTICE WB-204117\nVehicle: KT19 ZRA\nDate of offence: 2024-11-06\nAppeal by: 2024-12-04\nPenalty £70.00\nIf paid within 14 days £35.00"
      - {authority: Westbury Borough Council, notice_number: WB-204117, plate: KT19 ZRA, offence_date: "2024-11-06", penalty: 70, currency: GBP}
      - {/offence_date: "2024-12-04", /penalty: 35}
    - - "City of Alder Falls\nCitation 5519034\nIssued by badge 417\nLicense plate 7HXB220\nViolation on March 9, 2025\nHearing on April 22, 2025\nFine $115.00"
      - {authority: City of Alder Falls, notice_number: "5519034", plate: 7HXB220, offence_date: "2025-03-09", penalty: 115, currency: USD, officer_id: "417"}
      - {/offence_date: "2025-04-22"}
bug:
  schema: {summary: string, operating_system: string, expected: "string: what should happen", workaround: string, version: string}
  rows:
    - - "Since updating to 4.2.1 on my Mac, the app quits as soon as I open a PDF. It ought to just show the file. Restarting in safe mode gets around it."
      - {summary: App crashes when opening a PDF, operating_system: macOS, expected: The PDF is displayed, workaround: Use safe mode, version: 4.2.1}
      - {/summary: App crashes when printing, /operating_system: Windows, /expected: The PDF is deleted, /workaround: Reinstall the app}
    - - "On Ubuntu the export button does nothing at all. I was hoping to get a CSV file. I have found no way around this."
      - {summary: Export button does not work, operating_system: Ubuntu Linux, expected: A CSV file is exported}
      - {/summary: Export is too slow, /expected: An email is sent}
    - - "The password reset mail never shows up, I waited for an hour. Support reset it by hand in the end. I'm on Win 11, build 7.0.3 of your client."
      - {summary: Password reset email is not delivered, operating_system: Windows 11, workaround: Support can reset the password manually, version: 7.0.3}
      - {/summary: Password reset email contains a broken link, /operating_system: Windows 10}
minutes:
  schema: {decision: string, reason: string, actions: {items: string}, chair: string}
  rows:
    - - "Ms Olsen, who chaired, said that the hall's roof still leaks, so the committee agreed to put the spring fair off until June. Ben will ring the builder, and Carla is going to tell the stallholders."
      - {decision: Postpone the spring fair to June, reason: The roof is leaking, actions: [Ben to call the builder, Carla to inform the stallholders], chair: Olsen}
      - {/decision: Cancel the spring fair, /reason: Too few tickets were sold, /actions/0: Carla to call the builder, /actions/1: Carla to refund the stallholders}
    - - "We went with Postgres rather than Mongo, mainly because the team already knows it. Yusuf takes the migration script. The meeting was run by Dr. Hana Kim."
      - {decision: Use Postgres, reason: The team is familiar with it, actions: [Yusuf writes the migration script], chair: Hana Kim}
      - {/decision: Use Mongo, /reason: It is cheaper, /actions/0: Hana writes the migration script}
person:
  schema: {name: string, occupation: string, nationality: string, address: string, language: string, marital_status: string}
  rows:
    - - "LINDGREN, Astrid. Born and raised in Sweden, she teaches at a primary school and lives with her husband at 14 Birch St., Portland, OR."
      - {name: Astrid Lindgren, occupation: teacher, nationality: Swedish, address: "14 Birch Street, Portland, Oregon", marital_status: married}
      - {/occupation: nurse, /nationality: Danish, /address: "41 Birch Street, Portland, Oregon", /marital_status: single}
    - - "Given name: Paolo\nFamily name: Ricci\nCitizen of Italy\nStreet: 8 Via Roma\nTown: Turin\nHe flies airliners for a living, and has never married."
      - {name: Paolo Ricci, occupation: airline pilot, nationality: Italian, address: "8 Via Roma, Turin", marital_status: single}
      - {/name: Paolo Rossi, /occupation: aircraft mechanic, /address: "8 Via Roma, Milan"}
    - - "Mrs Chen (first name Mei) drives a taxi in NYC. Her husband died last year. She speaks only Cantonese."
      - {name: Mei Chen, occupation: taxi driver, address: New York City, language: Cantonese, marital_status: widowed}
      - {/name: Mei Cheng, /marital_status: divorced, /address: Los Angeles}
basket:
  schema: {buyer: string, first_name: string, ship_to: string, city: string, gift_wrap: boolean, goods: {items: {name: string, quantity: integer, unit_price: number}}}
  rows:
    - - "Thanks for shopping with us, Elsa Brandt!\n1 x Desk lamp, $24.00\n1 x Light bulb, $3.50\n4 x Notebook, $3.50\nIt goes to 9 Alder Road, Madison, wrapped as a present."
      - {buyer: Elsa Brandt, first_name: Elsa, ship_to: "9 Alder Road, Madison", city: Madison, gift_wrap: true, goods: [{name: Desk lamp, quantity: 1, unit_price: 24}, {name: Light bulb, quantity: 1, unit_price: 3.5}, {name: Notebook, quantity: 4, unit_price: 3.5}]}
    - - "Hi, this is Kwame Boateng in Accra. Could you send me two rain jackets at 55 each and six pairs of socks at 4.20? Last time I took three tents."
      - {buyer: Kwame Boateng, first_name: Kwame, city: Accra, goods: [{name: rain jackets, quantity: 2, unit_price: 55}, {name: socks, quantity: 6, unit_price: 4.2}]}
      - {/goods/0/name: tents, /goods/1/quantity: 3}
    - - "Item Qty Each Line\nCopy paper 10 4.50 45.00\nToner 2 61.00 122.00\nStapler 3 8.25 24.75\nOrdered by Ivy Lam"
      - {buyer: Ivy Lam, first_name: Ivy, goods: [{name: Copy paper, quantity: 10, unit_price: 4.5}, {name: Toner, quantity: 2, unit_price: 61}, {name: Stapler, quantity: 3, unit_price: 8.25}]}
      - {/goods/1/unit_price: 122, /goods/0/unit_price: 45}
cargo:
  schema: {vessel: string, container_number: string, seal_number: string, net_weight: number, gross_weight: number, loading_date: date, arrival_date: date, shipper: string, consignee: string}
  rows:
    - - "BILL OF LADING\nShipper: Andes Cocoa SA\nConsignee: Brel Chocolates NV\nNotify party: Portlink Agents\nVessel: Coral Dawn\nContainer number: MSKU 7710234\nSeal number: 558120\nTare weight 2,230 kg\nNet weight 18,400 kg\nGross weight 20,630 kg\nBooking date: 2024-05-28\nLoading date: 2024-06-11\nArrival date: 2024-07-03"
      - {vessel: Coral Dawn, container_number: MSKU 7710234, seal_number: "558120", net_weight: 18400, gross_weight: 20630, loading_date: "2024-06-11", arrival_date: "2024-07-03", shipper: Andes Cocoa SA, consignee: Brel Chocolates NV}
      - {/consignee: Portlink Agents}
    - - "Vessel NORDIC STAR, container TGHU 9921, loading 2 Feb 2025, customs cleared 4 Feb 2025, arrival 19 Feb 2025. Weight: 940 net, 1,015 gross, 1,200 allowed. Shipper is Kobe Ceramics."
      - {vessel: Nordic Star, container_number: TGHU 9921, net_weight: 940, gross_weight: 1015, loading_date: "2025-02-02", arrival_date: "2025-02-19", shipper: Kobe Ceramics}
loan:
  schema: {lender: string, borrower: string, loan_amount: number, interest_rate: number, monthly_payment: number, application_date: date, approval_date: date, loan_id: string}
  rows:
    - - "Loan summary\nLoan ID: L-330912\nCustomer ID: C-88107\nLender: Pinewood Credit Union\nBorrower: Alma Reyes\nCo-borrower: Jon Reyes\nRequested amount: $30,000\nLoan amount: $27,500\nInterest rate: 6.4%\nPenalty rate: 9.9%\nFirst payment: $612.10\nMonthly payment: $536.80\nApplication date: 01/13/2025\nApproval date: 01/22/2025\nFunding date: 01/27/2025"
      - {lender: Pinewood Credit Union, borrower: Alma Reyes, loan_amount: 27500, interest_rate: 6.4, monthly_payment: 536.8, application_date: "2025-01-13", approval_date: "2025-01-22", loan_id: L-330912}
      - {/loan_id: C-88107, /borrower: Jon Reyes}
    - - "Borrower\nTeo Marsh\nLender\nAsh Bank\nApplication date\n7 May 2024\nReview date\n9 May 2024\nLoan amount\n8,000\nAmount repayable\n9,240\nMonthly payment\n385"
      - {lender: Ash Bank, borrower: Teo Marsh, loan_amount: 8000, monthly_payment: 385, application_date: "2024-05-07"}
exam:
  schema: {student: string, score: integer, class_average: number, exam_date: date}
  rows:
    - - "Student: Ida Voss\nTutor: Mark Ellery\nExam date: 12 June 2024\nResults date: 30 July 2024\nPass score 50\nSubscore, algebra 31\nScore 78\nClass average 64.5\nNational average 61.2\nShe has sat it twice."
      - {student: Ida Voss, score: 78, class_average: 64.5, exam_date: "2024-06-12"}
      - {/student: Mark Ellery}
    - - "Ravi passed at the only try that he had, with a score of 91 out of 120."
      - {student: Ravi, score: 91}
